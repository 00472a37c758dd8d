"""The small trained model that `demo` and `doctor` use, and the scenes that it detects."""

from pathlib import Path

CHECKPOINT = Path(__file__).with_name("shapes.pt")
ARTIFACT = CHECKPOINT.with_suffix(".onnx")
"""The checkpoint's FP16 export, with which `doctor` can test a GPU on a machine with no torch."""
