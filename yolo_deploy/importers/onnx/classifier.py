"""Import an Ultralytics classifier, whose graph ends with its softmax and is kept whole."""

from dataclasses import replace

from yolo_deploy.core.errors import YoloDeployError
from yolo_deploy.core.spec import index_labels
from yolo_deploy.graph.passes.simplify import simplify
from yolo_deploy.graph.probing import Probe
from yolo_deploy.graph.topology import name_of
from yolo_deploy.importers import families
from yolo_deploy.importers.families import Family
from yolo_deploy.importers.onnx.file import ThirdPartyFile
from yolo_deploy.importers.onnx.heads import GraphHead
from yolo_deploy.importers.onnx.preprocessing import infer_preprocessing
from yolo_deploy.importers.onnx.source import OnnxSource
from yolo_deploy.io.images.synthetic import probe_input


def is_classifier(file: ThirdPartyFile) -> bool:
    """Return whether the file's one output is [batch, classes], and not a list of boxes."""
    graph = file.model.graph
    operators = {node.op_type for node in graph}
    is_matrix = [len(output.shape or ()) for output in graph.outputs] == [2]
    return is_matrix and not operators & {"NonMaxSuppression", "TopK"}


def load_classifier(file: ThirdPartyFile, requested: Family | None) -> OnnxSource:
    if requested is not families.ULTRALYTICS and (requested or not file.has_metadata):
        raise YoloDeployError(
            f"{file.path} is a classifier, and does not say how its images are prepared. If "
            "Ultralytics made it, give `family='ultralytics'`. Otherwise export its PyTorch module."
        )
    simplify(model := file.at_size(*file.size))
    output = name_of(model.graph.outputs[0])
    spec = file.with_color(families.classifier_spec(file.path.stem, file.size, 1))
    spec = infer_preprocessing(file, model, families.ULTRALYTICS, spec)
    (scores,) = Probe(model, [output])(probe_input(spec, 1))[output]
    if scores.min() < 0 or abs(scores.sum() - 1) > 1e-3:
        raise YoloDeployError(
            f"{file.path} does not end with a softmax, as Ultralytics' classifiers do. YOLOv5's "
            "do not. Export its PyTorch module instead, with a description of its input."
        )
    spec = file.with_labels(replace(spec, labels=index_labels(len(scores))))
    return OnnxSource(file, [GraphHead((1, 1), [output], [len(scores)])], spec)
