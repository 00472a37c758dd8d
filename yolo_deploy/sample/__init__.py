"""The demo's trained model, and the scenes that it knows."""

from pathlib import Path

CHECKPOINT = Path(__file__).with_name("shapes.pt")
