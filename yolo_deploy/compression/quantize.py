"""An FP32 network -> the INT8 network that meets an accuracy budget."""

import timeit
from functools import partial

import onnx_ir as ir

from yolo_deploy.compression.calibration import calibrate, quantizable_layers
from yolo_deploy.compression.error_estimator import FORMS, ErrorEstimator
from yolo_deploy.compression.inputs import Inputs, inputs_on_disk
from yolo_deploy.compression.report import QuantizationReport
from yolo_deploy.compression.request import Int8Options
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
    request: Int8Options,
    tuned: Calibration | None,
) -> QuantizationReport:
    progress.note(request.summary)
    convs = topology.convolutions(network)
    total_work = sum(map(multiplications, network.graph))
    work = quantizable_layers(network)
    if tuned:
        work = {name: work[name] for name in tuned.kernels}
    with inputs_on_disk(request.images, spec) as inputs:
        calibration = tuned or calibrate(network, work, inputs)
        with progress.step("running the FP32 model", None):
            judge = ErrorEstimator(network, spec, calibration, inputs)
        if request.max_ap_drop < NO_BUDGET:
            judge.require_evidence("calibration", "--calib")
        budget, metric = request.max_ap_drop, task_of(spec).metric
        if not (chosen := choose_layers(judge, work, len(inputs), budget)):
            raise Int8RefusedError(
                f"INT8 is not worth it for {spec.name}: no layer can take it within {budget:g} "
                f"{metric}. Use --fp16, or allow more with --max-ap-drop."
            )
        with progress.step("checking the result", None):
            evidence = QuantizationReport(
                convolutions=len(convs),
                left_out=[str(conv.name) for name, conv in convs.items() if name not in chosen],
                share_of_operations=sum(work[name] for name in chosen) / total_work,
                images=len(inputs),
                objects=judge.objects,
                budget=budget,
                ap_drop={form: judge.ap_drop(chosen, form) for form in FORMS},
                recall={form: judge.recall(chosen, form) for form in FORMS},
                cpu_speedup=_cpu_speedup(judge, chosen, inputs),
                metric=metric,
            )
    insert_qdq(network, chosen, calibration)
    return evidence


def _cpu_speedup(judge: ErrorEstimator, chosen: list[str], inputs: Inputs) -> float:
    sessions = [open_session(judge.runnable(layers, "CPU")) for layers in ((), chosen)]
    feeds = {INPUT: inputs.one(0)}
    # The best of several turns each, because other work on the machine only ever adds time.
    turns = [
        [min(timeit.repeat(partial(s.run, None, feeds), number=1, repeat=3)) for s in sessions]
        for _ in range(5)
    ]
    fp32, int8 = map(min, zip(*turns, strict=True))
    return float(fp32 / int8)
