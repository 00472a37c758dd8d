"""The Triton model that clients call (the "front model"): it turns encoded images into results.

It runs on Triton's Python back end, and can be imported only there. It decodes the images, runs a
Detector or a Classifier on the engine or the ONNX file, and answers in each source image's pixels.
"""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import triton_python_backend_utils as triton

from yolo_deploy.backends.base import Outputs, Runner, Stages
from yolo_deploy.core.errors import YoloDeployError
from yolo_deploy.core.results import Classification, Detections
from yolo_deploy.core.spec import INPUT, ModelSpec, Thresholds, task_of
from yolo_deploy.inference.classifier import Classifier
from yolo_deploy.inference.detector import Detector
from yolo_deploy.io.images.preprocessing import preprocess
from yolo_deploy.io.images.reading import Image, decode_image
from yolo_deploy.serving.triton import ENGINE_PARAMETER, IMAGE, ONNX_FILE, SPEC_FILE
from yolo_deploy.serving.triton_outputs import output_values


class TritonEngineRunner(Runner):
    """Calls an engine in the same server, which batches calls from all front model instances."""

    name = version = "triton"
    device = "cuda"

    def __init__(self, model_name: str, spec: ModelSpec, batch: int) -> None:
        self._model_name, self.spec, self.batch = model_name, spec, batch
        self._threshold_inputs, self._output_names = spec.threshold_inputs, spec.output_names

    def infer(self, images: Sequence[Image], thresholds: Thresholds) -> Outputs:
        inputs, values = {INPUT: preprocess(images, self.spec)}, thresholds.as_inputs()
        for name in self._threshold_inputs:
            inputs[name] = np.full((len(images), 1), values[name], np.float32)
        response = triton.InferenceRequest(
            model_name=self._model_name,
            inputs=[triton.Tensor(name, array) for name, array in inputs.items()],
            requested_output_names=list(self._output_names),
            # Otherwise the outputs would stay on the GPU, where NumPy cannot read them.
            preferred_memory=triton.PreferredMemory(triton.TRITONSERVER_MEMORY_CPU, 0),
        ).exec()
        if response.has_error():
            cause = response.error().message()
            raise YoloDeployError(f"the model {self._model_name} failed: {cause}")
        return {
            name: triton.get_output_tensor_by_name(response, name).as_numpy().copy()
            for name in self._output_names
        }

    def stages(self, images: Sequence[Image]) -> Stages:
        raise YoloDeployError("a served engine cannot be timed by stage. Use Triton's metrics.")


@dataclass
class _RequestImage:
    """One image of a request with its thresholds and, once it has been run, its result."""

    pixels: Image
    thresholds: Thresholds
    result: Detections | Classification = field(init=False)


class TritonPythonModel:
    """Triton looks for a class of this name, and calls its three public methods."""

    def initialize(self, args: dict[str, str]) -> None:
        config = json.loads(args["model_config"])
        folder = Path(args["model_repository"], args["model_version"])
        # This spec has the package's default thresholds, which may differ from the ONNX file's.
        spec = ModelSpec.from_json((folder / SPEC_FILE).read_text("utf-8"), folder / SPEC_FILE)
        self._spec = spec
        model: Path | Runner = folder / ONNX_FILE
        if engine := config["parameters"].get(ENGINE_PARAMETER):
            model = TritonEngineRunner(
                engine["string_value"], spec.with_fixed_rows(), config["max_batch_size"]
            )
        self._predictor = Detector(model) if task_of(spec).has_boxes else Classifier(model)

    def execute(self, requests: Sequence[Any]) -> list[Any]:
        """Return a response for each request.

        Triton batches the requests of different clients, so a bad one must not fail the others.
        """
        responses, accepted = {}, {}
        for index, request in enumerate(requests):
            try:
                accepted[index] = self._read_request(request)
            except YoloDeployError as error:
                invalid_argument = triton.TritonError(str(error), triton.TritonError.INVALID_ARG)
                responses[index] = triton.InferenceResponse(error=invalid_argument)
        self._predict([image for images in accepted.values() for image in images])
        responses |= {index: self._response(images) for index, images in accepted.items()}
        return [responses[index] for index in range(len(requests))]

    def finalize(self) -> None:
        self._predictor.close()

    def _read_request(self, request: Any) -> list[_RequestImage]:
        encoded = triton.get_input_tensor_by_name(request, IMAGE).as_numpy()[:, 0]
        given = {
            name: tensor.as_numpy()[:, 0]
            for name in self._spec.threshold_inputs
            if (tensor := triton.get_input_tensor_by_name(request, name)) is not None
        }
        return [
            _RequestImage(
                decode_image(content, f"image {index} of the request"),
                self._spec.thresholds_with(**{name: given[name][index] for name in given}),
            )
            for index, content in enumerate(encoded)
        ]

    def _predict(self, images: list[_RequestImage]) -> None:
        """Fill in each image's result. Images with the same thresholds run together."""
        by_thresholds = defaultdict(list)
        for image in images:
            by_thresholds[image.thresholds].append(image)
        for thresholds, group in by_thresholds.items():
            results = self._predictor.predict([image.pixels for image in group], thresholds)
            for image, result in zip(group, results, strict=True):
                image.result = result

    def _response(self, images: list[_RequestImage]) -> Any:
        sizes = [image.pixels.shape[1::-1] for image in images]
        outputs = output_values([image.result for image in images], sizes)
        tensors = [triton.Tensor(name, array) for name, array in outputs.items()]
        return triton.InferenceResponse(output_tensors=tensors)
