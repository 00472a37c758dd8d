"""The demo's trained model, and the scenes that it knows."""

from pathlib import Path

CHECKPOINT = Path(__file__).with_name("shapes.pt")
ARTIFACT = CHECKPOINT.with_suffix(".onnx")
"""Its FP16 export, so that `doctor` can try a GPU on a machine with no torch."""
