"""Fold constants, and drop what the exporter leaves behind."""

import sys
from collections.abc import Sequence

import onnx_ir as ir
from onnx_ir.passes import common
from onnxscript import optimizer


def simplify(model: ir.Model, fold_all: bool = False) -> None:
    """With `fold_all`, constants are folded even where that makes the file larger."""
    lift_constants(model)
    optimizer.fold_constants(
        model,
        onnx_shape_inference=True,
        input_size_limit=sys.maxsize,
        should_fold=lambda _: fold_all or None,
    )
    lift_constants(model)
    ir.passes.Sequential(
        common.RemoveUnusedNodesPass(),
        common.IdentityEliminationPass(),
        common.RemoveUnusedFunctionsPass(),
        common.RemoveUnusedOpsetsPass(),
    )(model)


def lift_constants(model: ir.Model) -> None:
    common.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(model)


def name_outputs(model: ir.Model, names: Sequence[str]) -> None:
    """Give each output a tensor of its own, even where two heads read one layer."""
    graph = model.graph
    for index, value in enumerate(graph.outputs):
        if value in graph.outputs[:index]:
            copy = ir.val(f"{value.name}_{index}", type=value.type, shape=value.shape)
            graph.append(ir.node("Identity", [value], outputs=[copy]))
            graph.outputs[index] = copy
    for value, name in zip(graph.outputs, names, strict=True):
        value.name = name
