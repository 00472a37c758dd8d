"""The checkpoint that `train` writes: a cfg, a spec and weights, as text and tensors alone."""

import io
import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from yolo_deploy.core.errors import YoloDeployError
from yolo_deploy.core.spec import FORMAT_VERSION, ModelSpec
from yolo_deploy.graph.passes.qdq import Calibration, QatState, QuantizedWeights
from yolo_deploy.importers.darknet.cfg import parse_cfg
from yolo_deploy.importers.darknet.cfg_writer import cfg_text
from yolo_deploy.importers.darknet.model import DarknetModel, describe, resized
from yolo_deploy.importers.darknet.weights import array_shapes, split_weights
from yolo_deploy.importers.options import SourceOptions
from yolo_deploy.io.text_files import read_labels

FORMAT_KEY = "yolo_deploy"


@dataclass(frozen=True)
class Checkpoint:
    model: DarknetModel
    qat_state: QatState | None = None

    def content(self) -> dict[str, Any]:
        arrays = [array.ravel() for layer in self.model.weights for array in layer.values()]
        return {
            FORMAT_KEY: FORMAT_VERSION,
            "cfg": cfg_text(self.model.architecture),
            "spec": self.model.spec.to_json(),
            "weights": torch.from_numpy(np.concatenate(arrays)),
            "int8": self.qat_state and _tuning_content(self.qat_state),
        }


def checkpoint_bytes(content: dict[str, Any]) -> bytes:
    torch.save(content, buffer := io.BytesIO())
    return buffer.getvalue()


def is_trained(content: Any) -> bool:
    return isinstance(content, dict) and FORMAT_KEY in content


def check_format(content: dict[str, Any], path: Path) -> None:
    # Checkpoints of formats 1 and 2 differ only in their spec, which is migrated as it is read.
    if (version := str(content[FORMAT_KEY])) not in map(str, range(1, FORMAT_VERSION + 1)):
        raise YoloDeployError(
            f"{path} has format {version[:20]}, and this yolo-deploy reads up to {FORMAT_VERSION}. "
            "Upgrade yolo-deploy."
        )


def load_trained(content: dict[str, Any], path: Path, options: SourceOptions) -> Checkpoint:
    check_format(content, path)
    try:
        spec = ModelSpec.from_json(content["spec"], path)
        architecture = parse_cfg(content["cfg"], path)
        weights = split_weights(content["weights"].numpy(), array_shapes(architecture), path)
        tuning = content["int8"] and _tuning(content["int8"], spec)
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise YoloDeployError(f"{path} is damaged ({error!r}).") from error
    if options.size is not None:
        laid_out = describe(architecture := resized(architecture, options.size))
        spec = replace(spec, width=laid_out.width, height=laid_out.height, heads=laid_out.heads)
    # Some checkpoints record the default limit on boxes of the version that wrote them.
    spec = replace(spec, max_detections=None)
    if options.names:
        spec = spec.with_names(read_labels(options.names, len(spec.labels), path))
    return Checkpoint(DarknetModel(architecture, weights, spec, (path, *options.files)), tuning)


def _tuning_content(tuning: QatState) -> dict[str, Any]:
    calibration = tuning.calibration
    return {
        "network": torch.frombuffer(bytearray(tuning.network), dtype=torch.uint8),
        "activations": json.dumps([calibration.peaks, calibration.ranges]),
        "kernels": {
            name: {part: torch.tensor(array) for part, array in vars(kernel).items()}
            for name, kernel in calibration.kernels.items()
        },
    }


def _tuning(content: dict[str, Any], spec: ModelSpec) -> QatState:
    peaks, ranges = json.loads(content["activations"])
    kernels = {
        name: QuantizedWeights(**{part: tensor.numpy() for part, tensor in parts.items()})
        for name, parts in content["kernels"].items()
    }
    network, size = content["network"].numpy().tobytes(), (spec.width, spec.height)
    return QatState(network, size, Calibration(peaks, ranges, kernels))
