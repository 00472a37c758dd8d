"""The built-in networks. Each matches its official cfg, so that its weights load with no cfg."""

from collections.abc import Callable, Sequence
from functools import partial

from yolo_deploy.importers.darknet import layers as dn
from yolo_deploy.importers.darknet.cfg import GREEDY_NMS_EXPONENT
from yolo_deploy.importers.darknet.shapes import head_input_size

Anchors = tuple[tuple[float, float], ...]

_TINY_ANCHORS = ((10, 14), (23, 27), (37, 58), (81, 82), (135, 169), (344, 319))
_V3_ANCHORS = (
    ((10, 13), (16, 30), (33, 23)),
    ((30, 61), (62, 45), (59, 119)),
    ((116, 90), (156, 198), (373, 326)),
)
_V4_ANCHORS = (
    ((12, 16), (19, 36), (40, 28)),
    ((36, 75), (76, 55), (72, 146)),
    ((142, 110), (192, 243), (459, 401)),
)
# Darknet-53's stages, each with its number of filters and of residual blocks.
_STAGES = ((64, 1), (128, 2), (256, 8), (512, 8), (1024, 4))


class _Builder:
    """Builds a list of layers. Most methods return the index of the last layer that they add."""

    def __init__(self, activation: dn.Activation = "leaky") -> None:
        self.layers: list[dn.Layer] = []
        self.activation = activation

    @property
    def last(self) -> int:
        return len(self.layers) - 1

    def add(self, *layers: dn.Layer) -> int:
        self.layers += layers
        return self.last

    def conv(self, filters: int, size: int, stride: int = 1) -> int:
        return self.add(dn.Convolution(filters, size, stride, size // 2, self.activation, True))

    def conv_with_bias(self, filters: int, activation: dn.Activation = "linear") -> int:
        return self.add(dn.Convolution(filters, 1, 1, 0, activation, batch_normalize=False))

    def bottlenecks(self, filters: int, count: int) -> int:
        """Add `count` convolutions, alternating 1x1 ones and 3x3 ones with twice the filters."""
        for index in range(count):
            self.conv(*((2 * filters, 3) if index % 2 else (filters, 1)))
        return self.last

    def route(self, *sources: int) -> int:
        return self.add(dn.Route(sources))

    def pool(self, stride: int = 2) -> int:
        return self.add(dn.MaxPool(2, stride))

    def residual(self, hidden: int, filters: int, squeeze_excite: bool = False) -> int:
        skip = self.last
        self.conv(hidden, 1)
        branch = self.conv(filters, 3)
        if squeeze_excite:
            self.add(dn.GlobalAveragePool())
            self.conv_with_bias(filters // 16, "relu")
            self.conv_with_bias(filters, "logistic")
            self.add(dn.Scale((branch,), per_channel=True))
        return self.add(dn.Shortcut((skip,)))

    def csp_stage(self, filters: int, blocks: int, branch_filters: int) -> int:
        entry = self.conv(filters, 3, stride=2)
        bypass = self.conv(branch_filters, 1)
        self.route(entry)
        self.conv(branch_filters, 1)
        for _ in range(blocks):
            self.residual(filters // 2, branch_filters)
        self.route(self.conv(branch_filters, 1), bypass)
        return self.conv(filters, 1)

    def spp(self) -> int:
        source = self.last
        pools = [self.add(dn.MaxPool(5, 1))]
        pools += [self.add(dn.Route((source,)), dn.MaxPool(size, 1)) for size in (9, 13)]
        return self.route(*reversed(pools), source)

    def upsample(self, filters: int) -> int:
        self.conv(filters, 1)
        return self.add(dn.Upsample(2))

    def yolo(self, filters: int, classes: int, anchors: Anchors, v4_scale: float = 0) -> None:
        """Add a head. `v4_scale` is a YOLOv4 head's scale_x_y, and also gives it YOLOv4's NMS."""
        exponent = GREEDY_NMS_EXPONENT if v4_scale else None
        head = dn.DetectionHead("yolo", classes, anchors, v4_scale or 1, exponent)
        self.conv(filters, 3)
        self.conv_with_bias(head_input_size(head, classes))
        self.add(head)

    def detection(self, classes: int, boxes: int) -> None:
        head = dn.DetectionHead("detection", classes, ((1, 1),) * boxes, side=7)
        self.add(dn.Connected(head_input_size(head, classes), "linear"), head)

    def classifier(self, classes: int) -> None:
        self.add(dn.GlobalAveragePool())
        self.conv_with_bias(classes)
        self.add(dn.Softmax())

    def finish(self, name: str, size: int) -> dn.Architecture:
        return dn.Architecture(name, size, size, tuple(self.layers))


def _pooled_backbone(net: _Builder, widths: Sequence[int]) -> None:
    for filters in widths:
        net.conv(filters, 3)
        net.pool()


def _darknet53_backbone(net: _Builder, squeeze_excite: bool = False) -> list[int]:
    net.conv(32, 3)
    stage_ends = []
    for filters, blocks in _STAGES:
        net.conv(filters, 3, stride=2)
        for _ in range(blocks):
            net.residual(filters // 2, filters, squeeze_excite)
        stage_ends.append(net.last)
    return stage_ends


def _csp_backbone(net: _Builder) -> list[int]:
    net.conv(32, 3)
    return [net.csp_stage(filters, blocks, max(filters // 2, 64)) for filters, blocks in _STAGES]


def yolov1(classes: int = 20) -> dn.Architecture:
    net = _Builder()
    net.conv(64, 7, stride=2)
    net.pool()
    _pooled_backbone(net, [192])
    for narrow, count in ((128, 2), (256, 8)):
        net.bottlenecks(narrow, count)
        net.bottlenecks(2 * narrow, 2)
        net.pool()
    net.bottlenecks(512, 4)
    for stride in (1, 2, 1, 1):
        net.conv(1024, 3, stride)
    net.add(dn.Local(256, 3, 1, 1, "leaky"), dn.Dropout())
    net.detection(classes, boxes=3)
    return net.finish("yolov1", 448)


def yolov1_tiny(classes: int = 20) -> dn.Architecture:
    net = _Builder()
    _pooled_backbone(net, [16, 32, 64, 128, 256, 512])
    net.conv(1024, 3)
    net.conv(256, 3)
    net.detection(classes, boxes=2)
    return net.finish("yolov1-tiny", 448)


def darknet53(classes: int = 1000, squeeze_excite: bool = False) -> dn.Architecture:
    net = _Builder()
    _darknet53_backbone(net, squeeze_excite)
    net.classifier(classes)
    return net.finish("darknet53-se" if squeeze_excite else "darknet53", 256)


def csdarknet53(classes: int = 1000) -> dn.Architecture:
    net = _Builder("mish")
    _csp_backbone(net)
    net.classifier(classes)
    return net.finish("csdarknet53", 256)


def yolov3(classes: int = 80, spp: bool = False) -> dn.Architecture:
    net = _Builder()
    *_, fine, middle, _ = _darknet53_backbone(net)
    if spp:
        net.bottlenecks(512, 3)
        net.spp()
    trunk = net.bottlenecks(512, 3 if spp else 5)
    net.yolo(1024, classes, _V3_ANCHORS[2])
    for filters, lateral, anchors in ((256, middle, _V3_ANCHORS[1]), (128, fine, _V3_ANCHORS[0])):
        net.route(trunk)
        net.route(net.upsample(filters), lateral)
        trunk = net.bottlenecks(filters, 5)
        net.yolo(2 * filters, classes, anchors)
    return net.finish("yolov3-spp", 608) if spp else net.finish("yolov3", 416)


def _tiny_heads(net: _Builder, lateral: int, classes: int, v4_scale: float = 0) -> None:
    trunk = net.conv(256, 1)
    net.yolo(512, classes, _TINY_ANCHORS[3:6], v4_scale)
    net.route(trunk)
    net.route(net.upsample(128), lateral)
    # The official weights of YOLOv3-tiny and YOLOv4-tiny were both trained with anchors 1-3, though
    # v3's cfg says 0-2.
    net.yolo(256, classes, _TINY_ANCHORS[1:4], v4_scale)


def yolov3_tiny(classes: int = 80) -> dn.Architecture:
    net = _Builder()
    _pooled_backbone(net, [16, 32, 64, 128])
    lateral = net.conv(256, 3)
    net.pool()
    net.conv(512, 3)
    net.pool(stride=1)
    net.conv(1024, 3)
    _tiny_heads(net, lateral, classes)
    return net.finish("yolov3-tiny", 416)


def yolov4(classes: int = 80) -> dn.Architecture:
    net = _Builder("mish")
    *_, fine, middle, _ = _csp_backbone(net)
    net.activation = "leaky"
    net.bottlenecks(512, 3)
    net.spp()
    top_down = [net.bottlenecks(512, 3)]
    for filters, lateral in ((256, middle), (128, fine)):
        upsampled = net.upsample(filters)
        net.route(lateral)
        net.route(net.conv(filters, 1), upsampled)
        top_down.append(net.bottlenecks(filters, 5))
    trunk = top_down.pop()
    net.yolo(256, classes, _V4_ANCHORS[0], 1.2)
    for filters, anchors, scale in ((256, _V4_ANCHORS[1], 1.1), (512, _V4_ANCHORS[2], 1.05)):
        net.route(trunk)
        net.route(net.conv(filters, 3, stride=2), top_down.pop())
        trunk = net.bottlenecks(filters, 5)
        net.yolo(2 * filters, classes, anchors, scale)
    return net.finish("yolov4", 608)


def yolov4_tiny(classes: int = 80) -> dn.Architecture:
    net = _Builder()
    net.conv(32, 3, stride=2)
    net.conv(64, 3, stride=2)
    for filters in (64, 128, 256):
        entry = net.conv(filters, 3)
        net.add(dn.Route((entry,), groups=2, group_id=1))
        first = net.conv(filters // 2, 3)
        net.route(net.conv(filters // 2, 3), first)
        lateral = net.conv(filters, 1)
        net.route(entry, lateral)
        net.pool()
    net.conv(512, 3)
    _tiny_heads(net, lateral, classes, 1.05)
    return net.finish("yolov4-tiny", 416)


def yolov4_micro(classes: int = 80) -> dn.Architecture:
    """Return our own small network, which a CPU can train: YOLOv4's parts at two scales."""
    net = _Builder("mish")
    net.conv(16, 3, stride=2)
    net.conv(24, 3, stride=2)
    fine = net.csp_stage(48, 1, 24)
    net.csp_stage(64, 2, 32)
    net.conv(32, 1)
    net.spp()
    coarse = net.conv(48, 1)
    net.route(net.upsample(32), fine)
    trunk = net.conv(32, 1)
    net.yolo(48, classes, _TINY_ANCHORS[:3], 2)
    net.route(trunk)
    net.route(net.conv(32, 3, stride=2), coarse)
    net.conv(48, 1)
    net.yolo(64, classes, _TINY_ANCHORS[2:5], 2)
    return net.finish("yolov4-micro", 192)


BUILT_IN: dict[str, Callable[..., dn.Architecture]] = {
    "yolov1": yolov1,
    "yolov1-tiny": yolov1_tiny,
    "darknet53": darknet53,
    "darknet53-se": partial(darknet53, squeeze_excite=True),
    "csdarknet53": csdarknet53,
    "yolov3": yolov3,
    "yolov3-spp": partial(yolov3, spp=True),
    "yolov3-tiny": yolov3_tiny,
    "yolov4": yolov4,
    "yolov4-tiny": yolov4_tiny,
    "yolov4-micro": yolov4_micro,
}
