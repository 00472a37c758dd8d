"""Small detectors that decode inside the graph, in the manner of each family, as ONNX files."""

import warnings

import onnx
import torch
from torch import nn

from tests.support.modules import ANCHORS, Trunk, block, trained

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


class ThreeBranches(Detector):
    """Decodes masks, keypoints or rotated boxes as YOLOv8 does, or with `bins=1` as YOLO26 does.

    `keypoints` is their number and the values of each. `gain` spoils the third branch's decode.
    """

    def __init__(self, task, bins=4, classes=CLASSES, keypoints=(5, 3), keep=0, gain=1):
        extra = {"segment": 6, "pose": keypoints[0] * keypoints[1], "obb": 1}[task]
        super().__init__([4 * bins, classes, extra])
        self.task, self.bins, self.keypoints = task, bins, keypoints
        self.classes, self.keep, self.gain = classes, keep, gain
        self.prototypes = nn.Sequential(nn.Upsample(scale_factor=2.0), block(8, extra))

    def forward(self, x):
        decoded = torch.cat([self.decode(*head) for head in self.branch_outputs(x)], 1)
        rows = decoded.transpose(1, 2)
        if self.keep:
            scores, best = decoded[..., 4 : 4 + self.classes].flatten(1).topk(self.keep)
            cell = (best // self.classes)[..., None].expand(-1, -1, decoded.shape[2])
            kept, label = decoded.gather(1, cell), (best % self.classes)[..., None].float()
            parts = [kept[..., :4], scores[..., None], label, kept[..., 4 + self.classes :]]
            rows = torch.cat(parts, 2)
        return (rows, self.prototypes(self.trunk(x)[0])) if self.task == "segment" else rows

    def decode(self, stride, grid, branches):
        sides, classes, extra = branches
        if self.bins > 1:
            shares = sides.reshape(sides.shape[0], -1, 4, self.bins).softmax(3)
            sides = (shares * torch.arange(self.bins)).sum(3)
        shift, size = (sides[..., 2:] - sides[..., :2]) / 2, sides[..., :2] + sides[..., 2:]
        extra = extra * self.gain
        if self.task == "obb":
            extra = (extra.sigmoid() - 0.25) * torch.pi if self.bins > 1 else extra
            (x, y), cos, sin = shift.split(1, 2), extra.cos(), extra.sin()
            shift = torch.cat([x * cos - y * sin, x * sin + y * cos], 2)
        elif self.task == "pose":
            points = extra.reshape(extra.shape[0], -1, *self.keypoints)
            offset = 2 * points[..., :2] if self.bins > 1 else points[..., :2] + 0.5
            parts = [(offset + grid[:, None]) * stride, points[..., 2:].sigmoid()]
            extra = torch.cat(parts[: self.keypoints[1] - 1], 3).flatten(2)
        box = torch.cat([grid + 0.5 + shift, size], 2) * stride
        return torch.cat([box, classes.sigmoid(), extra], 2)


class Detr(nn.Module):
    """A DETR with the steps that make one hard to import.

    Its attention folds the batch into other axes, its queries are the best cells of its encoder,
    one of its anchors is infinite, and its norm squares values that overflow FP16. `output` is
    "sizes" for RT-DETR's own outputs, "pairs" for Ultralytics' and "queries" for its older ones.
    """

    QUERIES, KEEP = 20, 30

    def __init__(self, output="sizes", classes=CLASSES, patches=False, power=1):
        super().__init__()
        self.output, self.classes, self.power = output, classes, power
        self.trunk, self.patches = Trunk(), nn.Conv2d(3, 8, 8, 8) if patches else None
        self.attention = nn.MultiheadAttention(8, 2, batch_first=True)
        self.rank, self.score = nn.Linear(8, 1), nn.Linear(8, classes)
        self.first_box, self.last_box = nn.Linear(8, 4), nn.Linear(8, 4)
        centres = (cells(torch.zeros(1, 1, 8, 12)) + 0.5) / torch.tensor([12, 8])
        self.anchors = torch.cat([centres, torch.full_like(centres, 0.2)], 1).logit()[None]
        self.anchors[0, 0] = torch.inf

    def queries(self, x):
        """Return each query's centre and size, as fractions, and its scores."""
        features = self.trunk(x)[0] + (self.patches(x) if self.patches else 0)
        tokens = features.flatten(2).transpose(1, 2)
        best = self.rank(tokens)[..., 0].topk(self.QUERIES)[1]
        queries = tokens.gather(1, best[..., None].expand(-1, -1, 8))
        # Ultralytics indexes its anchors, and the others gather from them.
        if self.output == "sizes":
            # A trace of one image leaves the repeat out, as it does in D-FINE.
            anchors = self.anchors.repeat(len(x), 1, 1) if len(x) > 1 else self.anchors
            anchors = anchors.gather(1, best[..., None].expand(-1, -1, 4))
        else:
            anchors = self.anchors[0, best]
        boxes = anchors + self.first_box(nn.functional.gelu(queries))
        queries = queries + self.attention(queries, queries, queries, need_weights=False)[0]
        points = 2 * boxes.sigmoid()[:, None, :, :2] - 1
        sampled = nn.functional.grid_sample(features, points, align_corners=False)
        queries = 1000 * (queries + sampled[:, :, 0].transpose(1, 2))
        queries = queries / (queries.pow(2).mean(2, keepdim=True) + 1e-6).sqrt()
        return (boxes + self.last_box(queries)).sigmoid(), self.score(queries).sigmoid()

    def forward(self, x, sizes=None):
        boxes, scores = self.queries(x)
        if self.output == "queries":
            return torch.cat([boxes, scores], 2)
        scores, best = (scores**self.power).flatten(1).topk(self.KEEP)
        boxes = boxes.gather(1, (best // self.classes)[..., None].expand(-1, -1, 4))
        labels = best % self.classes
        if self.output == "pairs":
            return torch.cat([boxes, scores[..., None], labels[..., None].float()], 2)
        centres, half = boxes[..., :2], boxes[..., 2:] / 2
        corners = torch.cat([centres - half, centres + half], 2)
        return labels, corners if sizes is None else corners * sizes.repeat(1, 2)[:, None], scores


class Classifier(nn.Module):
    def __init__(self, softmax=True):
        super().__init__()
        self.trunk, self.linear, self.softmax = Trunk(), nn.Linear(8, CLASSES), softmax

    def forward(self, x):
        logits = self.linear(nn.functional.adaptive_avg_pool2d(self.trunk(x)[1], 1).flatten(1))
        return logits.softmax(1) if self.softmax else logits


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
        names = ["input"]
        if getattr(module, "output", None) == "sizes":
            example += (torch.tensor([[WIDTH, HEIGHT]]),)
            names.append("orig_target_sizes")
        settings = {"input_names": names, "opset_version": opset, "dynamic_axes": axes}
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
