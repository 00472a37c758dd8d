"""Small PyTorch YOLOs as users write them. The file also serves as FILE.py:build."""

import torch
from torch import nn

import yolo_deploy as yd

ANCHORS = {8: [[10, 13], [16, 30]], 16: [[40, 28], [36, 75]]}
SPEC = {
    "size": "96x64",
    "names": ["a", "b", "c"],
    "heads": [{"stride": stride, "anchors": anchors} for stride, anchors in ANCHORS.items()],
}


def block(inputs, outputs, stride=1, activation=nn.SiLU):
    convolution = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), activation())


class Trunk(nn.Module):
    """Returns features at strides 8 and 16, through a split and a residual."""

    def __init__(self, activation=nn.SiLU):
        super().__init__()
        self.stem = nn.Sequential(*(block(n, 8, 2, activation) for n in (3, 8, 8)))
        self.branch, self.down = block(4, 4, 1, activation), block(8, 8, 2, activation)

    def forward(self, x):
        kept, changed = self.stem(x).split(4, 1)
        fine = torch.cat([kept, changed + self.branch(changed)], 1)
        return [fine, self.down(fine)]


class Yolo(nn.Module):
    """`arrange` turns the list of [N, A * (5 + C), H, W] heads into what forward returns."""

    def __init__(self, arrange=list, classes=3, activation=nn.SiLU):
        super().__init__()
        self.trunk, self.arrange = Trunk(activation), arrange
        self.heads = nn.ModuleList(nn.Conv2d(8, 2 * (5 + classes), 1) for _ in ANCHORS)

    def forward(self, x):
        return self.arrange([head(y) for head, y in zip(self.heads, self.trunk(x), strict=True)])


def channels_last(heads):
    return [y.view(y.shape[0], 2, -1, *y.shape[2:]).permute(0, 1, 3, 4, 2) for y in heads]


def trained(make, *arguments, seed=0, size=(64, 96), scale=1, **options):
    """Return a seeded module, with batch norm statistics that are not the identity."""
    torch.manual_seed(seed)
    module = make(*arguments, **options)
    for layer in module.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1.0
            nn.init.uniform_(layer.weight, 0.5, 1.0)
            nn.init.uniform_(layer.bias, 0.5, 1.5)
    with torch.no_grad():
        module(scale * nn.functional.interpolate(torch.rand(2, 3, 8, 8), size))
    return module.eval()


def build():
    return Yolo()


class AnchorFree(nn.Module):
    """Has strides 8 and 16, 4 bins, 3 classes and `extra` channels after them.

    `arrange` gets the list of each scale's (box, classes, extra), and returns the heads. Any
    prototypes are returned after those.
    """

    def __init__(self, extra, has_prototypes=False, arrange=None, bins=4, classes=3):
        super().__init__()
        self.trunk, self.arrange = Trunk(), arrange or joined
        self.heads = nn.ModuleList(
            nn.ModuleList(nn.Conv2d(8, width, 1) for width in (4 * bins, classes, extra))
            for _ in range(2)
        )
        for box, by_class, _ in self.heads:
            nn.init.constant_(box.bias, 1.5)
            nn.init.constant_(by_class.bias, -1.5)
        self.prototypes = nn.Conv2d(8, extra, 3, 1, 1) if has_prototypes else None

    def forward(self, x):
        features = self.trunk(x)
        scales = zip(self.heads, features, strict=True)
        heads = self.arrange([[branch(y) for branch in head] for head, y in scales])
        if self.prototypes is None:
            return heads
        # The features are centred, so that a mask covers only a part of its box.
        return heads, self.prototypes(nn.functional.interpolate(features[0] - 1, scale_factor=2))


def joined(scales):
    return [torch.cat(parts, 1) for parts in scales]


class Detr(nn.Module):
    """Has a query for each of the 24 cells at stride 16 of a 96x64 image."""

    def __init__(self, classes=3):
        super().__init__()
        self.trunk, self.queries = Trunk(), nn.Parameter(torch.randn(24, 8))
        self.box, self.classes = nn.Linear(8, 4), nn.Linear(8, classes)
        nn.init.constant_(self.classes.bias, -1.5)

    def forward(self, x):
        queries = self.trunk(x)[1].flatten(2).transpose(1, 2) + self.queries
        return {"pred_logits": self.classes(queries), "pred_boxes": self.box(queries).sigmoid()}


_COMMON = {"size": "96x64", "names": ["a", "b", "c"]}
_ANCHOR_FREE = _COMMON | {"heads": [{"stride": 8, "bins": 4}, {"stride": 16, "bins": 4}]}
TASK_SPECS = {
    "segment": _ANCHOR_FREE | {"task": "segment", "coefficients": 6},
    "pose": _ANCHOR_FREE | {"task": "pose", "keypoints": 5},
    "pose26": _ANCHOR_FREE | {"task": "pose", "keypoints": [5, 2], "decode": "yolo26"},
    "obb": _ANCHOR_FREE | {"task": "obb"},
    "obb26": _ANCHOR_FREE | {"task": "obb", "decode": "yolo26"},
    "detr": _COMMON | {"decode": "detr", "queries": 24},
}


def task_module(name, **options):
    """Return a seeded module that `TASK_SPECS[name]` describes. It finds boxes in any image."""
    if name == "detr":
        return trained(Detr, **options)
    extra = {"segment": 6, "pose": 15, "pose26": 10, "obb": 1, "obb26": 1}[name]
    return trained(AnchorFree, extra, name == "segment", **options)


class BlindToFlatImages(nn.Module):
    def __init__(self, module):
        super().__init__()
        self.module = module

    def forward(self, x):
        middle = x[:, :, 8:-8]  # The rest may be padding.
        contrast = middle.amax((1, 2, 3), keepdim=True) - middle.amin((1, 2, 3), keepdim=True)
        penalty = 20 * (1 - 100 * contrast).relu()
        if self.module.prototypes is None:
            return [head - penalty for head in self.module(x)]
        heads, prototypes = self.module(x)
        return [head - penalty for head in heads], prototypes


def export_task_module(name, folder):
    """Export a task's module, changed so that it finds nothing in an image of one grey."""
    return yd.export(
        BlindToFlatImages(task_module(name)).eval(),
        TASK_SPECS[name],
        output=folder / f"{name}.onnx",
    )
