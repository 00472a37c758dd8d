"""A tiny seeded PyTorch model for each task with more than upright boxes, and for a DETR's head."""

from dataclasses import replace

import torch
from torch import nn

import yolo_deploy as yd
from tests.support.heads import make_spec
from yolo_deploy.core.spec import Thresholds, task_of
from yolo_deploy.importers.families import with_keypoints, with_masks
from yolo_deploy.importers.source import TorchSource

_SETTINGS = {"best_class": True, "thresholds": Thresholds(0.6), "max_detections": 100}
_DETECTOR = make_spec("distances", bins=2, **_SETTINGS)
TASK_SPECS = {
    "segment": with_masks(_DETECTOR, 4, 4),
    "pose": with_keypoints(_DETECTOR, 5, 3)[0],
    "obb": make_spec("rotated", bins=2, **_SETTINGS),
    "detr": make_spec("queries", grids=[(10, 6)], nms=False, **_SETTINGS),
}


class TaskNetwork(nn.Module):
    """Each output is one convolution of a shared map, with a stride that gives it its grid."""

    def __init__(self, spec):
        super().__init__()
        self.is_detr = spec.heads[0].kind == "queries"
        strides = [16] if self.is_detr else [32, 16, 32, 16, 4]
        cells = [spec.width * spec.height // stride**2 for stride in strides]
        sizes = task_of(spec).network_output_sizes(spec).values()
        self.stem = nn.Conv2d(3, 8, 4, 4)
        self.outputs = nn.ModuleList(
            nn.Conv2d(8, size // count, stride // 4, stride // 4, bias=False)
            for size, count, stride in zip(sizes, cells, strides, strict=False)
        )
        random = torch.Generator().manual_seed(0)
        for layer in (self.stem, *self.outputs):
            nn.init.kaiming_normal_(layer.weight, generator=random)
        self.stem.bias.data = -self.stem.weight.data.sum((1, 2, 3)) / 2

    def forward(self, images):
        features = self.stem(images).tanh()
        outputs = [layer(features) for layer in self.outputs]
        return (outputs[0].flatten(2)[:, :, None].abs(),) if self.is_detr else tuple(outputs)


def task_source(name):
    spec = replace(TASK_SPECS[name], name=name)
    return TorchSource(lambda: TaskNetwork(spec).eval().requires_grad_(False), spec, ())


def export_task_model(name, folder):
    spec = replace(TASK_SPECS[name], name=name)
    return yd.export(TaskNetwork(spec).eval(), spec, output=folder / f"{name}.onnx")
