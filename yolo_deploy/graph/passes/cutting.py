"""End a graph at chosen tensors."""

from collections.abc import Iterable

import onnx_ir as ir
from onnx_ir.passes import common


def set_graph_outputs(model: ir.Model, names: Iterable[str]) -> None:
    """Make these tensors the graph's outputs, and remove the nodes and inputs that follow them."""
    graph = model.graph
    values = ir.convenience.create_value_mapping(graph, include_subgraphs=False)
    graph.outputs.clear()
    graph.outputs.extend(values[name] for name in names)
    while len(graph.inputs) > 1:
        graph.inputs.pop()
    # The pass below does not see that a deleted loop's body no longer uses outer values.
    needed = _ancestors(graph.outputs)
    for node in graph:
        for body in [] if node in needed else _subgraphs(node):
            for inner in body.all_nodes():
                for index in range(len(inner.inputs)):
                    inner.replace_input_with(index, None)
    common.RemoveUnusedNodesPass()(model)


def _ancestors(values: Iterable[ir.Value]) -> set[ir.Node]:
    found: set[ir.Node] = set()
    pending = [node for value in values if (node := value.producer())]
    while pending:
        if (node := pending.pop()) not in found:
            found.add(node)
            pending += node.predecessors()
    return found


def _subgraphs(node: ir.Node) -> list[ir.Graph]:
    return [a.as_graph() for a in node.attributes.values() if a.type == ir.AttributeType.GRAPH]
