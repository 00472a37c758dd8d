"""Import an ONNX file that another tool exported: a YOLO, a DETR or a classifier."""

from pathlib import Path

from yolo_deploy.core.errors import YoloDeployError
from yolo_deploy.importers import families
from yolo_deploy.importers.onnx.classifier import is_classifier, load_classifier
from yolo_deploy.importers.onnx.detr import is_detr, load_detr
from yolo_deploy.importers.onnx.file import ThirdPartyFile
from yolo_deploy.importers.onnx.yolo import load_yolo
from yolo_deploy.importers.options import ParsedOptions
from yolo_deploy.importers.source import Source
from yolo_deploy.io.files import PathLike


def load_onnx(path: PathLike, options: ParsedOptions) -> Source:
    requested = families.family_named(options.family) if options.family else None
    file = ThirdPartyFile(Path(path), options.size)
    load = load_detr if is_detr(file) else load_classifier if is_classifier(file) else load_yolo
    source: Source = load(file, requested)
    if file.task not in (None, source.spec.task):
        raise YoloDeployError(
            f"the metadata of {path} gives its task as {file.task}, but its graph's is "
            f"{source.spec.task}. Make the file again, with all of its outputs."
        )
    source.files = (file.path, *options.files)
    return source.resized(*options.size) if options.size and options.size != file.size else source
