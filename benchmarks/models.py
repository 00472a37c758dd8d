"""Make the files that the benchmarks run, and reuse those that their folder already has."""

import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

import yolo_deploy as yd
from yolo_deploy.core.spec import Precision
from yolo_deploy.importers.darknet.model import load_darknet
from yolo_deploy.importers.darknet.torch_network import inference_network

SIZES = {"yolov4-tiny": 416, "yolov4": 416, "yolo-fastest-1.1-xl": 320, "yolov8n": 640}
# Seeded weights have no meaningful scores, so each of these confidence thresholds is replaced
# by the one that leaves this many boxes.
SEEDED_BOXES = {0.25: 10, 0.005: 200}


@dataclass(frozen=True)
class Model:
    """A model in the test data, `data`. The files that are made from it go into `folder`."""

    name: str
    data: Path
    folder: Path

    @property
    def is_trained(self) -> bool:
        return self.name != "yolov4"

    @property
    def is_darknet(self) -> bool:
        return self.name != "yolov8n"

    @property
    def source(self) -> Path:
        suffix = ".cfg" if self.is_darknet else ".onnx"
        return self.data / ("models" if self.is_trained else "cfg") / f"{self.name}{suffix}"

    @property
    def weights(self) -> Path | None:
        if self.is_trained:
            return self.source.with_suffix(".weights") if self.is_darknet else None
        if not (path := self._file("seeded.weights")).exists():
            script = self.data.parent / "tools/seeded_weights.py"
            subprocess.run([sys.executable, script, self.source, path], check=True)
        return path

    def exported(self, precision: Precision) -> Path:
        int8: dict[str, Any] = {}
        if precision == "int8":  # Seeded weights have no AP to keep.
            int8 = {
                "calib": self.data / "coco-train",
                "max_ap_drop": 0.5 if self.is_trained else 100,
            }
        return self._export(self.source, f"{precision}.onnx", precision=precision, **int8)

    def without_mish(self) -> Path:
        """Export the network with leaky ReLU in place of Mish, to show what Mish costs."""
        (cfg := self._file("leaky.cfg")).write_text(
            re.sub("mish", "leaky", self.source.read_text())
        )
        return self._export(cfg, "leaky.onnx")

    def cfg_for_opencv(self) -> Path:
        """Write a cfg with a low threshold, since OpenCV otherwise drops scores under 0.2."""
        text = self.source.read_text().replace("[yolo]", "[yolo]\nthresh=0.005")
        (cfg := self._file("opencv.cfg")).write_text(text)
        return cfg

    def plain_onnx(self) -> Path:
        """Return the makers' ONNX file, or one from torch.onnx.export with its defaults."""
        if not self.is_darknet:
            return self.source
        if not (path := self._file("plain.onnx")).exists():
            model = load_darknet(self.source, self.weights, size=SIZES[self.name])
            example = torch.zeros(1, 3, model.spec.height, model.spec.width)
            network = inference_network(model.architecture, model.weights)
            torch.onnx.export(network, (example,), path, input_names=["images"], verbose=False)
        return path

    def _export(self, source: Path, ending: str, **options: Any) -> Path:
        if not (path := self._file(ending)).exists():
            yd.export(source, weights=self.weights, size=SIZES[self.name], output=path, **options)
        return path

    def _file(self, ending: str) -> Path:
        self.folder.mkdir(parents=True, exist_ok=True)
        return self.folder / f"{self.name}-{ending}"
