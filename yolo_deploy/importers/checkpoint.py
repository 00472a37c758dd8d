"""Write and read the checkpoints of `train`: a cfg, a spec and weights.

A checkpoint holds only text and tensors, so loading one never runs code.
"""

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
from yolo_deploy.importers.darknet.model import DarknetModel, darknet_source
from yolo_deploy.importers.darknet.weights import array_shapes, split_weights
from yolo_deploy.importers.options import ParsedOptions, SourceOptions
from yolo_deploy.importers.source import Source

FORMAT_KEY = "yolo_deploy"


@dataclass(frozen=True)
class Checkpoint:
    model: DarknetModel
    qat_state: QatState | None = None

    def content(self) -> dict[str, Any]:
        """Return the dictionary that is saved."""
        arrays = [array.ravel() for layer in self.model.weights for array in layer.values()]
        return {
            FORMAT_KEY: FORMAT_VERSION,
            "cfg": cfg_text(self.model.architecture),
            "spec": self.model.spec.to_json(),
            "weights": torch.from_numpy(np.concatenate(arrays)),
            "int8": self.qat_state and _qat_content(self.qat_state),
        }


def checkpoint_bytes(content: dict[str, Any]) -> bytes:
    torch.save(content, buffer := io.BytesIO())
    return buffer.getvalue()


def is_trained(content: Any) -> bool:
    """Return whether `train` wrote the checkpoint that has this content."""
    return isinstance(content, dict) and FORMAT_KEY in content


def check_format(content: dict[str, Any], path: Path) -> None:
    # Checkpoints of formats 1 and 2 differ only in their spec, which is migrated as it is read.
    if (version := str(content[FORMAT_KEY])) not in map(str, range(1, FORMAT_VERSION + 1)):
        raise YoloDeployError(
            f"{path} has format {version[:20]}, and this yolo-deploy reads up to {FORMAT_VERSION}. "
            "Upgrade yolo-deploy."
        )


def load_trained(content: dict[str, Any], path: Path, options: SourceOptions) -> Checkpoint:
    """Return the model in a checkpoint's content. Of the options, only `size` applies."""
    options.allow(path, ("size",))
    check_format(content, path)
    try:
        spec = ModelSpec.from_json(content["spec"], path)
        architecture = parse_cfg(content["cfg"], path)
        weights = split_weights(content["weights"].numpy(), array_shapes(architecture), path)
        qat_state = content["int8"] and _read_qat_state(content["int8"], spec)
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise YoloDeployError(f"{path} is damaged ({error!r}).") from error
    # Some checkpoints store the default max_detections of the version that wrote them. Drop it.
    model = DarknetModel(architecture, weights, replace(spec, max_detections=None), (path,))
    return Checkpoint(model if options.size is None else model.at_size(options.size), qat_state)


def checkpoint_source(content: dict[str, Any], path: Path, options: ParsedOptions) -> Source:
    """Return the model in a checkpoint's content, ready for export."""
    checkpoint = load_trained(content, path, SourceOptions(size=options.size))
    source = darknet_source(checkpoint.model)
    # The stored name is the architecture's, which many checkpoints share.
    source.spec = replace(source.spec, name=path.stem)
    source.files, source.qat_state = (path, *options.files), checkpoint.qat_state
    return source


def _qat_content(qat_state: QatState) -> dict[str, Any]:
    calibration = qat_state.calibration
    return {
        "network": torch.frombuffer(bytearray(qat_state.network), dtype=torch.uint8),
        "activations": json.dumps([calibration.peaks, calibration.ranges]),
        "kernels": {
            name: {part: torch.tensor(array) for part, array in vars(kernel).items()}
            for name, kernel in calibration.kernels.items()
        },
    }


def _read_qat_state(content: dict[str, Any], spec: ModelSpec) -> QatState:
    peaks, ranges = json.loads(content["activations"])
    kernels = {
        name: QuantizedWeights(**{part: tensor.numpy() for part, tensor in parts.items()})
        for name, parts in content["kernels"].items()
    }
    network, size = content["network"].numpy().tobytes(), (spec.width, spec.height)
    return QatState(network, size, Calibration(peaks, ranges, kernels))
