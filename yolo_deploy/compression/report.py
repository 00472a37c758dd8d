"""QuantizationReport: what an INT8 export measured."""

from dataclasses import dataclass

from yolo_deploy.core.errors import list_some

REPORT_KEY = "yolo_deploy.int8"
WORTHWHILE_SHARE, WORTHWHILE_SPEEDUP = 0.5, 1.2
_NAMED_LAYERS = 24


@dataclass(frozen=True)
class QuantizationReport:
    """The ONNX file stores this as JSON under REPORT_KEY, so its fields keep their names."""

    convolutions: int
    left_out: list[str]
    """The names of the convolutions that stay in float."""
    share_of_operations: float
    images: int
    objects: int
    """The number of objects that the FP32 model finds in the calibration images."""
    budget: float
    ap_drop: dict[str, float]
    """The estimated drop in the metric, for "TensorRT" and for "CPU"."""
    recall: dict[str, dict[float, float | None]]
    """For each runtime and confidence, the fraction of those objects that INT8 still finds."""
    cpu_speedup: float
    metric: str = "AP"

    def lines(self) -> list[str]:
        """Return the report as lines of text."""
        quantized = self.convolutions - len(self.left_out)
        found = "objects" if self.metric.endswith("AP") else "confident answers"
        lines = [
            f"INT8: {quantized} of {self.convolutions} convolutions, "
            f"{self.share_of_operations:.0%} of the operations.",
            f"Left in float: {list_some(self.left_out, _NAMED_LAYERS)}.",
            f"Against FP32's {self.objects} {found} in {self.images} images, "
            f"with a budget of {self.budget:g} {self.metric}:"
            if self.objects
            else f"FP32 has no {found} in these {self.images} images, so no loss was measured.",
        ]
        for runtime, drop in self.ap_drop.items() if self.objects else ():
            recalls = (
                f"{'-' if share is None else format(share, '.1%')} at {level}"
                for level, share in self.recall[runtime].items()
            )
            name = "TensorRT (simulated)" if runtime == "TensorRT" else runtime
            estimate = f"estimated {self.metric} drop {drop:.2f}"
            lines.append(f"  {name:20}  {estimate}, recall {' and '.join(recalls)}")
        speed = f"On this CPU the network runs {self.cpu_speedup:.1f} times as fast as in FP32"
        if self.cpu_speedup < WORTHWHILE_SPEEDUP:
            speed += ", so INT8 is not worth it here"
        lines.append(f"{speed}.")
        if self.share_of_operations < WORTHWHILE_SHARE:
            lines.append(
                "INT8 is not worth it for this model: most of its work must stay in float. "
                "Use `precision='fp16'`, or allow more with `max_ap_drop=`."
            )
        return lines
