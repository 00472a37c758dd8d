"""Small detectors that decode inside the graph, in the manner of each family, as ONNX files."""

import warnings

import onnx
import torch
from torch import nn

from tests.support.modules import ANCHORS, Trunk, trained

CLASSES = 3
NAMES = {0: "cat", 1: "it's a dog", 2: "鳥"}
WIDTH, HEIGHT = 96, 64


def cells(y):
    """Return each cell's column and row, as [cell, 2]."""
    rows, columns = torch.meshgrid(
        torch.arange(y.shape[2]), torch.arange(y.shape[3]), indexing="ij"
    )
    return torch.stack([columns, rows], 2).reshape(-1, 2).float()


class Detector(nn.Module):
    def __init__(self, widths, attention=False):
        super().__init__()
        self.trunk, self.attention = Trunk(), attention
        self.branches = nn.ModuleList(
            nn.ModuleList(nn.Conv2d(8, width, 1) for width in widths) for _ in ANCHORS
        )

    def branch_outputs(self, x):
        fine, coarse = self.trunk(x)
        if self.attention:  # Its reshapes keep the batch and the size that it is exported with.
            tokens = coarse.reshape(int(x.shape[0]), 8, -1)
            mixed = tokens @ (tokens.transpose(1, 2) @ tokens / 8).softmax(1)
            coarse = coarse + mixed.reshape([int(side) for side in coarse.shape])
            larger = nn.functional.interpolate(coarse, size=(5, 7))
            coarse = coarse + nn.functional.interpolate(larger, size=(4, 6))
        for stride, y, branches in zip(ANCHORS, (fine, coarse), self.branches, strict=True):
            yield stride, cells(y), [branch(y).flatten(2).transpose(1, 2) for branch in branches]


class Anchored(Detector):
    """Decodes as YOLOv5 and YOLOv7 do."""

    def __init__(self, decode=True, power=2, classes=CLASSES):
        super().__init__([2 * (5 + classes)])
        self.decode, self.power, self.classes = decode, power, classes

    def forward(self, x):
        outputs = []
        for stride, grid, (raw,) in self.branch_outputs(x):
            raw = raw.reshape(x.shape[0], -1, 2, 5 + self.classes).transpose(1, 2)
            centre, size, scores = raw.sigmoid().split([2, 2, 1 + self.classes], 3)
            size = (2 * size) ** self.power * torch.tensor(ANCHORS[stride])[:, None]
            decoded = torch.cat([(2 * centre - 0.5 + grid) * stride, size, scores], 3)
            outputs.append(decoded.flatten(1, 2) if self.decode else raw)
        return torch.cat(outputs, 1) if self.decode else outputs


class Yolox(Detector):
    def __init__(self, decode=True):
        super().__init__([4, 1, CLASSES])
        self.decode = decode

    def forward(self, x):
        outputs = []
        for stride, grid, (box, objectness, classes) in self.branch_outputs(x):
            if self.decode:
                box = torch.cat([box[..., :2] + grid, box[..., 2:].exp()], 2) * stride
            outputs.append(torch.cat([box, objectness.sigmoid(), classes.sigmoid()], 2))
        return torch.cat(outputs, 1)


class AnchorFree(Detector):
    """Decodes as YOLOv8 does. With `keep`, it returns that many best scores and needs no NMS."""

    def __init__(self, bins=4, keep=0, extra=0, attention=False):
        super().__init__([4 * bins, CLASSES, *[extra] * bool(extra)], attention)
        self.bins, self.keep = bins, keep

    def forward(self, x):
        outputs = []
        for stride, grid, (sides, classes, *extra) in self.branch_outputs(x):
            if self.bins > 1:
                shares = sides.reshape(x.shape[0], -1, 4, self.bins).softmax(3)
                sides = (shares * torch.arange(self.bins)).sum(3)
            low, high = (
                (grid + 0.5 - sides[..., :2]) * stride,
                (grid + 0.5 + sides[..., 2:]) * stride,
            )
            box = [low, high] if self.keep else [(low + high) / 2, high - low]
            outputs.append(torch.cat([*box, classes.sigmoid(), *extra], 2))
        decoded = torch.cat(outputs, 1)
        if not self.keep:
            return decoded.transpose(1, 2)
        scores, best = decoded[..., 4:].flatten(1).topk(self.keep)
        boxes = decoded[..., :4].gather(1, (best // CLASSES)[..., None].expand(-1, -1, 4))
        return torch.cat([boxes, scores[..., None], (best % CLASSES)[..., None].float()], 2)


class Wrapped(nn.Module):
    """A module with steps of a user's own before it and after it."""

    def __init__(self, module, before=None, after=None):
        super().__init__()
        self.module, self.before, self.after = (
            module,
            before or nn.Identity(),
            after or nn.Identity(),
        )

    def forward(self, x):
        return self.after(self.module(self.before(x)))


def write_onnx(path, make, *, metadata=True, batch=1, opset=12, dynamic=False, wrap=(), **options):
    """Export a module and return it. In the file, the steps in `wrap` come before and after it."""
    scale = 255 if make is Yolox else 1
    module = trained(make, size=(HEIGHT, WIDTH), scale=scale, **options)
    exported = Wrapped(module, *wrap).eval() if wrap else module
    save_onnx(path, exported, metadata, batch, opset, dynamic)
    return module


def save_onnx(path, module, metadata=True, batch=1, opset=12, dynamic=False):
    axes = {"input": {0: "batch", 2: "height", 3: "width"}} if dynamic else None
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        example = (torch.zeros(batch, 3, HEIGHT, WIDTH),)
        settings = {"input_names": ["input"], "opset_version": opset, "dynamic_axes": axes}
        torch.onnx.export(module, example, path, dynamo=False, **settings)
    if metadata:
        model = onnx.load(path)
        facts = {"stride": 16, "names": NAMES} | (metadata if isinstance(metadata, dict) else {})
        onnx.helper.set_model_props(model, {key: str(value) for key, value in facts.items()})
        onnx.save(model, path)


# For each family: the arguments of write_onnx, and the `family=` that its file needs.
FAMILIES = {
    "yolov5": ({"make": Anchored}, None),
    "yolov7": ({"make": Anchored, "metadata": False}, "yolov7"),
    "yolox": ({"make": Yolox, "metadata": False, "opset": 11}, "yolox"),
    "yolov8": ({"make": AnchorFree, "opset": 17}, None),
    "yolo11": ({"make": AnchorFree, "attention": True, "batch": 2, "opset": 20}, None),
    "yolov10": ({"make": AnchorFree, "keep": 40, "opset": 13}, None),
    "yolo26": ({"make": AnchorFree, "bins": 1, "keep": 40, "opset": 19}, None),
}
