"""Quantize an FP32 network to INT8, leaving in float the layers that would cost too much AP."""

import timeit
from functools import partial

import onnx_ir as ir

from yolo_deploy.compression.calibration import calibrate, quantizable_layers
from yolo_deploy.compression.error_estimator import RUNTIMES, ErrorEstimator
from yolo_deploy.compression.inputs import CalibrationInputs, inputs_on_disk
from yolo_deploy.compression.options import Int8Options
from yolo_deploy.compression.report import QuantizationReport
from yolo_deploy.compression.search import NO_BUDGET, choose_layers
from yolo_deploy.core import progress
from yolo_deploy.core.errors import Int8RefusedError
from yolo_deploy.core.spec import INPUT, ModelSpec, task_of
from yolo_deploy.graph import topology
from yolo_deploy.graph.complexity import multiplications
from yolo_deploy.graph.passes.qdq import Calibration, insert_qdq
from yolo_deploy.graph.sessions import open_session


def quantize(
    network: ir.Model,
    spec: ModelSpec,
    options: Int8Options,
    qat_calibration: Calibration | None,
) -> QuantizationReport:
    """Add Q/DQ nodes to the network in place, and return what was measured.

    `qat_calibration` holds the weights and ranges from quantization-aware training, if there was
    any. The network is then not calibrated again.
    """
    progress.note(options.summary)
    convs = topology.convolutions(network)
    total_macs = sum(map(multiplications, network.graph))
    layer_macs = quantizable_layers(network)
    if qat_calibration:
        layer_macs = {name: layer_macs[name] for name in qat_calibration.kernels}
    with inputs_on_disk(options.images, spec) as inputs:
        calibration = qat_calibration or calibrate(network, layer_macs, inputs)
        with progress.step("running the FP32 model", None):
            estimator = ErrorEstimator(network, spec, calibration, inputs)
        if options.max_ap_drop < NO_BUDGET:
            estimator.require_objects("calibration", "calib")
        budget, metric = options.max_ap_drop, task_of(spec).metric
        if not (chosen := choose_layers(estimator, layer_macs, len(inputs), budget)):
            raise Int8RefusedError(
                f"INT8 is not worth it for {spec.name}: no layer can take it within {budget:g} "
                f"{metric}. Use `precision='fp16'`, or allow more with `max_ap_drop=`."
            )
        with progress.step("checking the result", None):
            report = QuantizationReport(
                convolutions=len(convs),
                left_out=[str(conv.name) for name, conv in convs.items() if name not in chosen],
                share_of_operations=sum(layer_macs[name] for name in chosen) / total_macs,
                images=len(inputs),
                objects=estimator.objects,
                budget=budget,
                ap_drop={runtime: estimator.ap_drop(chosen, runtime) for runtime in RUNTIMES},
                recall={runtime: estimator.recall(chosen, runtime) for runtime in RUNTIMES},
                cpu_speedup=_cpu_speedup(estimator, chosen, inputs),
                metric=metric,
            )
    insert_qdq(network, chosen, calibration)
    return report


def _cpu_speedup(estimator: ErrorEstimator, chosen: list[str], inputs: CalibrationInputs) -> float:
    """Return how many times as fast as FP32 the INT8 network runs on this CPU."""
    sessions = [open_session(estimator.quantized_model(layers, "CPU")) for layers in ((), chosen)]
    feeds = {INPUT: inputs.load(0)}
    # The fastest run of each is used, because other programs can only slow a run down.
    timings = [
        [min(timeit.repeat(partial(s.run, None, feeds), number=1, repeat=3)) for s in sessions]
        for _ in range(5)
    ]
    fp32, int8 = map(min, zip(*timings, strict=True))
    return float(fp32 / int8)
