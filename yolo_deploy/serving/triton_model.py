"""The model that Triton's Python back end runs: encoded images in, boxes in source pixels out.

It can be imported only inside Triton.
"""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import triton_python_backend_utils as triton

from yolo_deploy.backends.base import Outputs, Runner, Stages
from yolo_deploy.core.errors import YoloDeployError
from yolo_deploy.core.results import Detections, stack_padded
from yolo_deploy.core.spec import BOX_OUTPUTS, INPUT, THRESHOLD_INPUTS, ModelSpec, Thresholds
from yolo_deploy.inference.detector import Detector
from yolo_deploy.io.images.preprocessing import network_input
from yolo_deploy.io.images.reading import Image, decode_image
from yolo_deploy.serving.triton import (
    ENGINE_PARAMETER,
    IMAGE,
    IMAGE_SIZE,
    LABELS,
    ONNX_FILE,
    SPEC_FILE,
    TRUNCATED,
)


class ServedEngine(Runner):
    """An engine in the same server, which batches these calls with other instances' calls."""

    name = version = "triton"
    device = "cuda"

    def __init__(self, model: str, spec: ModelSpec, batch: int) -> None:
        self._model, self.spec, self.batch = model, spec, batch

    def infer(self, images: Sequence[Image], thresholds: Thresholds) -> Outputs:
        feeds = {INPUT: network_input(images, self.spec)}
        for name, value in thresholds.as_inputs().items():
            feeds[name] = np.full((len(images), 1), value, np.float32)
        response = triton.InferenceRequest(
            model_name=self._model,
            inputs=[triton.Tensor(*feed) for feed in feeds.items()],
            requested_output_names=list(BOX_OUTPUTS),
            # Or the results would stay on the GPU, where NumPy cannot read them.
            preferred_memory=triton.PreferredMemory(triton.TRITONSERVER_MEMORY_CPU, 0),
        ).exec()
        if response.has_error():
            raise YoloDeployError(f"the model {self._model} failed: {response.error().message()}")
        tensors = (triton.get_output_tensor_by_name(response, name) for name in BOX_OUTPUTS)
        return {name: t.as_numpy().copy() for name, t in zip(BOX_OUTPUTS, tensors, strict=True)}

    def stages(self, images: Sequence[Image]) -> Stages:
        raise YoloDeployError("a served engine cannot be timed by stage. Use Triton's metrics.")


@dataclass
class _Job:
    image: Image
    thresholds: Thresholds
    found: Detections = field(init=False)


class TritonPythonModel:
    def initialize(self, args: dict[str, str]) -> None:
        config = json.loads(args["model_config"])
        folder = Path(args["model_repository"], args["model_version"])
        spec = ModelSpec.from_json((folder / SPEC_FILE).read_text("utf-8"), folder / SPEC_FILE)
        self._defaults = spec.thresholds
        self._labels = np.array([label.encode() for label in spec.labels], object)
        if engine := config["parameters"].get(ENGINE_PARAMETER):
            backend = ServedEngine(
                engine["string_value"], spec.with_fixed_rows(), config["max_batch_size"]
            )
            self._detector = Detector(backend)
        else:
            self._detector = Detector(folder / ONNX_FILE)

    def execute(self, requests: Sequence[Any]) -> list[Any]:
        """Triton batches strangers' requests together, so a bad one must not raise."""
        responses, accepted = {}, {}
        for index, request in enumerate(requests):
            try:
                accepted[index] = self._read(request)
            except YoloDeployError as error:
                refusal = triton.TritonError(str(error), triton.TritonError.INVALID_ARG)
                responses[index] = triton.InferenceResponse(error=refusal)
        self._detect([job for jobs in accepted.values() for job in jobs])
        responses |= {index: self._answer(jobs) for index, jobs in accepted.items()}
        return [responses[index] for index in range(len(requests))]

    def finalize(self) -> None:
        self._detector.close()

    def _read(self, request: Any) -> list[_Job]:
        encoded = triton.get_input_tensor_by_name(request, IMAGE).as_numpy()[:, 0]
        given = (triton.get_input_tensor_by_name(request, name) for name in THRESHOLD_INPUTS)
        columns = [[None] * len(encoded) if t is None else t.as_numpy()[:, 0] for t in given]
        return [
            _Job(
                decode_image(content, f"image {index} of the request"),
                self._defaults.override(*thresholds),
            )
            for index, (content, *thresholds) in enumerate(zip(encoded, *columns, strict=True))
        ]

    def _detect(self, jobs: list[_Job]) -> None:
        alike = defaultdict(list)
        for job in jobs:
            alike[job.thresholds].append(job)
        for thresholds, group in alike.items():
            results = self._detector([job.image for job in group], **asdict(thresholds))
            for job, found in zip(group, results, strict=True):
                job.found = found

    def _answer(self, jobs: list[_Job]) -> Any:
        found = [job.found for job in jobs]
        tables = (
            np.array([[len(one)] for one in found], np.int32),
            stack_padded([one.xyxy for one in found]),
            stack_padded([one.confidence for one in found]),
            stack_padded([one.class_id for one in found]),
            stack_padded([self._labels[one.class_id] for one in found], b""),
            np.array([job.image.shape[1::-1] for job in jobs], np.int32),
            np.array([[one.truncated] for one in found]),
        )
        names = (*BOX_OUTPUTS, LABELS, IMAGE_SIZE, TRUNCATED)
        return triton.InferenceResponse(output_tensors=list(map(triton.Tensor, names, tables)))
