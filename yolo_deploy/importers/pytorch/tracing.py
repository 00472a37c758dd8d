"""Export a PyTorch module to ONNX, and name each convolution's node after its module."""

import logging
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from io import StringIO

import onnx_ir as ir
import torch

from yolo_deploy.core.errors import YoloDeployError, failure_in_user_code
from yolo_deploy.core.spec import INPUT, ModelSpec
from yolo_deploy.graph import OPSET
from yolo_deploy.graph.topology import name_of


class LayerNames:
    """Names each call of a convolution by its module's path, such as layers.12.

    The second call of one module gets the suffix #2. These names appear in users' reports and in
    stored QAT checkpoints, so they must not change.
    """

    def __init__(self) -> None:
        self._calls = Counter[str]()

    def next(self, path: str) -> str:
        name = path.removeprefix("wrapped.").removesuffix(".conv")
        self._calls[name] += 1
        return name if self._calls[name] == 1 else f"{name}#{self._calls[name]}"


def trace(network: torch.nn.Module, spec: ModelSpec) -> ir.Model:
    # With a batch of one, the exporter would treat the batch size as a constant.
    example = torch.zeros(2, spec.channels, spec.height, spec.width)
    try:
        with _silenced():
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
    except torch.onnx.OnnxExporterError as error:
        raise YoloDeployError(
            f"PyTorch cannot export {spec.name}: {failure_in_user_code(error.__cause__ or error)}\n"
            "Its forward must end at the raw heads, and not branch on its tensors' values."
        ) from error
    assert program is not None
    model = program.model
    if model.graph.inputs[0].shape.is_static():  # type: ignore[union-attr]
        raise YoloDeployError(
            f"{spec.name} fixes the size of the batch. In its forward, write x.shape[0] for it, "
            "with no int() or len()."
        )
    names = LayerNames()
    for node in model.graph:
        if node.op_type == "Conv":
            node.name = names.next(name_of(node.inputs[1]).removesuffix(".weight"))
    return model


@contextmanager
def _silenced() -> Iterator[None]:
    """Silence the exporter, which warns of its own internals and prints the graph when it fails."""
    logging.disable(max(logging.ERROR, level := logging.root.manager.disable))
    try:
        with warnings.catch_warnings(), redirect_stderr(StringIO()):
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(level)
