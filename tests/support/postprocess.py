"""Each implementation of decode and NMS as a function from raw heads to the four outputs."""

from functools import partial

import numpy as np
import onnx_ir as ir

from benchmarks.gpu_kernels import upload
from yolo_deploy.backends.cuda import kernels
from yolo_deploy.graph import IR_VERSION, OPSET
from yolo_deploy.graph.builder import FLOAT, append_postprocess, builder_for
from yolo_deploy.graph.postprocess import static
from yolo_deploy.graph.postprocess.standalone import postprocess_model
from yolo_deploy.graph.sessions import open_session, threshold_feeds


def _head_feeds(heads, spec):
    return {name: h.astype(np.float32) for name, h in zip(spec.network_outputs, heads, strict=True)}


def threshold_columns(thresholds, batch):
    return {name: np.full((batch, 1), v, np.float32) for name, v in thresholds.as_inputs().items()}


def _nms_outputs(outputs, spec):
    """A rotated box takes the place of the upright one around it, as in the kernels' outputs."""
    if spec.heads[0].decoder.is_rotated:
        count, _, scores, classes, xywhr = outputs
        return [count, xywhr, scores, classes]
    return outputs


def run_dynamic(heads, spec, thresholds):
    feeds = _head_feeds(heads, spec) | threshold_feeds(thresholds, spec)
    return _nms_outputs(open_session(postprocess_model(spec), threads=1).run(None, feeds), spec)


def run_static(heads, spec, thresholds):
    feeds = _head_feeds(heads, spec)
    inputs = [ir.val(name, FLOAT, ["batch", *head.shape[1:]]) for name, head in feeds.items()]
    graph = ir.Graph(inputs, inputs, nodes=[], opset_imports={"": OPSET}, name="tail")
    model = ir.Model(graph, ir_version=IR_VERSION)
    op = builder_for(model)
    columns = {name: op.builder.input(name, FLOAT, ["batch", 1]) for name in spec.threshold_inputs}
    form = partial(static.select_boxes, thresholds=columns)
    append_postprocess(op, model, spec.with_fixed_rows(), form)
    values = threshold_columns(thresholds, len(heads[0]))
    feeds |= {name: values[name] for name in columns}
    return _nms_outputs(open_session(model, threads=1).run(None, feeds), spec)


def get(stream, mirror, dtype):
    stream.download(mirror, len(mirror.host))
    stream.synchronize()
    return mirror.host.view(dtype).copy()


def get_outputs(stream, mirrors, batch):
    types, shapes = (
        "iffi",
        [(-1,), (-1, len(mirrors[1].host) // len(mirrors[2].host)), (-1,), (-1,)],
    )
    parts = zip(mirrors, types, shapes, strict=True)
    return [get(stream, mirror, dtype).reshape(batch, *shape) for mirror, dtype, shape in parts]


def run_decode(stream, heads, spec, thresholds):
    """The mirrors that hold YoloDecode's outputs."""
    batch = len(heads[0])
    confidence = upload(stream, threshold_columns(thresholds, batch)["confidence"])
    inputs = [(upload(stream, head), head.dtype == np.float16) for head in heads]
    workspace = stream.allocate(kernels.decode_workspace_bytes(batch))
    settings = kernels.DecodeSettings.of(spec)
    sizes = kernels.output_bytes(batch, *settings.candidates, box_values=settings.box_values)
    found = [*map(stream.allocate_host_device, sizes)]
    outputs = [mirror.device for mirror in found]
    kernels.enqueue_decode(stream.launch, settings, batch, inputs, confidence, workspace, outputs)
    return found


def run_kernels(stream, heads, spec, thresholds):
    batch = len(heads[0])
    with stream.current():
        inputs = [mirror.device for mirror in run_decode(stream, heads, spec, thresholds)]
        inputs += [
            upload(stream, c) for c in list(threshold_columns(thresholds, batch).values())[1:]
        ]
        settings, rows = kernels.NmsSettings.of(spec), kernels.candidate_rows(spec)
        sizes = kernels.output_bytes(batch, spec.rows, box_values=settings.box_values)
        tables = [*map(stream.allocate_host_device, sizes)]
        outputs = [table.device for table in tables]
        workspace = stream.allocate(settings.workspace_bytes(batch, rows))
        kernels.enqueue_nms(stream.launch, settings, batch, rows, inputs, outputs, workspace)
        return get_outputs(stream, tables, batch)
