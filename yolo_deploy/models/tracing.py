"""PyTorch to ONNX, up to the raw heads."""

import logging
import warnings

import onnx_ir as ir
import torch

from yolo_deploy.graph import OPSET
from yolo_deploy.spec import INPUT, ModelSpec


def trace(network: torch.nn.Module, spec: ModelSpec) -> ir.Model:
    # A batch of one would be taken for a constant.
    example = torch.zeros(2, spec.channels, spec.height, spec.width)
    # The exporter warns of packages that it could also translate and of its own internals.
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", FutureWarning)
            program = torch.onnx.export(
                network,
                (example,),
                input_names=[INPUT],
                dynamic_shapes=({0: "batch"},),
                opset_version=OPSET,
                dynamo=True,
                optimize=False,
                verbose=False,
            )
    finally:
        logger.setLevel(level)
    assert program is not None
    return program.model
