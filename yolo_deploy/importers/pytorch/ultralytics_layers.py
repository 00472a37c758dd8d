"""The layers of Ultralytics' YOLOv5u, v8, v10, 11 and 26, for when that package is not installed.

A checkpoint holds each layer's sublayers, weights and settings, so these classes have no
constructors. They supply only the wiring, and use the attribute names that checkpoints store.
"""

from typing import TYPE_CHECKING, Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.fusion import fuse_conv_bn_eval


class Layer(nn.Module):
    parts: ClassVar[str | None] = None
    """The names of the sublayers that it may have. A layer with any other has been customized."""

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

    def fuse(self) -> None:
        """Merge any sublayers that one convolution can replace. Its own are already merged."""

    def unknown_parts(self) -> set[str]:
        saved = {name for name, _ in self.named_children()}
        return set() if self.parts is None else saved - {*self.parts.split()}


class _Convolution(Layer):
    parts = "conv bn act"

    def fuse(self) -> None:
        if norm := self._modules.pop("bn", None):
            assert isinstance(norm, nn.BatchNorm2d | nn.SyncBatchNorm)
            self.conv: Any = fuse_conv_bn_eval(self.conv, norm)

    def forward(self, x: Tensor) -> Any:
        return self.act(self.conv(x))


class _Concat(Layer):
    parts = ""

    def forward(self, inputs: list[Tensor]) -> Tensor:
        return torch.cat(inputs, self.d)


class _Chain(Layer):
    """Applies its sublayers in turn, and adds its input to the result if it is a residual block."""

    parts = "cv1 cv2"

    def forward(self, x: Tensor) -> Tensor:
        y = x
        for layer in self.children():
            y = layer(y)
        return x + y if getattr(self, "add", False) else y


class _TwoPaths(Layer):
    """YOLOv5's CSP block, which has a convolution of its own for the path that skips the blocks."""

    parts = "cv1 cv2 cv3 m"

    def forward(self, x: Tensor) -> Any:
        deep = self.m(self.cv1(x))
        return self.cv3(torch.cat([deep, self.cv2(x)], 1))


class _Halves(Layer):
    """A CSP block, which splits its channels in two and passes one half through unchanged."""

    parts = "cv1 cv2 m"

    def forward(self, x: Tensor) -> Any:
        return self.cv2(torch.cat(self.branches(*self.cv1(x).chunk(2, 1)), 1))

    def branches(self, first: Tensor, second: Tensor) -> list[Tensor]:
        return [first, self.m(second)]


class _FirstHalf(_Halves):
    def branches(self, first: Tensor, second: Tensor) -> list[Tensor]:
        return [self.m(first), second]


class _EveryStage(_Halves):
    """Keeps the output of each block, as ELAN does."""

    def branches(self, first: Tensor, second: Tensor) -> list[Tensor]:
        return [first, *_stages(second, self.m)]


class _AttendedHalf(_Halves):
    parts = "cv1 cv2 attn ffn"

    def branches(self, first: Tensor, second: Tensor) -> list[Tensor]:
        return [first, _transformer_block(self, second)]


class _Transformer(Layer):
    parts = "attn ffn"

    def forward(self, x: Tensor) -> Tensor:
        return _transformer_block(self, x)


class _SelfAttention(Layer):
    """Multi-head attention over the cells. A depthwise convolution encodes their positions."""

    parts = "qkv proj pe"

    def forward(self, x: Tensor) -> Any:
        by_head = self.qkv(x).flatten(2).unflatten(1, (self.num_heads, -1))
        queries, keys, values = by_head.split([self.key_dim, self.key_dim, self.head_dim], 2)
        weights = torch.softmax((queries * self.scale).mT @ keys, 3)
        attended = values @ weights.mT
        return self.proj(attended.reshape_as(x) + self.pe(values.reshape_as(x)))


class _PoolingPyramid(Layer):
    parts = "cv1 cv2 m"

    def forward(self, x: Tensor) -> Any:
        # Only YOLO26 and later store the number of poolings and the choice of a shortcut.
        pooled = self.cv2(torch.cat(_stages(self.cv1(x), [self.m] * getattr(self, "n", 3)), 1))
        return x + pooled if getattr(self, "add", False) else pooled


class _LargeKernel(Layer):
    """YOLOv10's depthwise convolution, which trains with a small kernel beside its large one."""

    parts = "conv conv1 act"

    def fuse(self) -> None:
        if branch := self._modules.pop("conv1", None):
            large, small = self.conv.conv, branch.get_submodule("conv")
            margin = (large.weight.shape[-1] - small.get_parameter("weight").shape[-1]) // 2
            large.weight += functional.pad(small.get_parameter("weight"), [margin] * 4)
            large.bias += small.bias

    def forward(self, x: Tensor) -> Any:
        return self.act(self.conv(x))


class _Prototypes(Layer):
    parts = "cv1 upsample cv2 cv3"

    def forward(self, x: Any) -> Any:
        for layer in (self.cv1, self.upsample, self.cv2, self.cv3):
            x = layer(x)
        return x


class _PrototypesOfEveryScale(_Prototypes):
    parts = f"{_Prototypes.parts} feat_refine feat_fuse semseg"

    def forward(self, x: Any) -> Any:
        total, *coarser = x
        for level, (features, project) in enumerate(zip(coarser, self.feat_refine, strict=True), 1):
            total = total + functional.interpolate(project(features), scale_factor=2**level)
        return super().forward(self.feat_fuse(total))


def _stages(x: Tensor, layers: Any) -> list[Tensor]:
    """Return the input of a chain of layers, and the output of each."""
    stages = [x]
    for layer in layers:
        stages.append(layer(stages[-1]))
    return stages


def _transformer_block(block: Layer, x: Tensor) -> Tensor:
    for layer in (block.attn, block.ffn):
        x = x + layer(x) if getattr(block, "add", True) else layer(x)
    return x


def _holder(name: str, parts: str) -> type[Layer]:
    """Return a class that only holds sublayers. A head is never run whole, as it would decode."""
    names = parts.split()
    return type(name, (Layer,), {"parts": " ".join([*names, *(f"one2one_{n}" for n in names)])})


_HEAD_PARTS = {
    ("Detect", "v10Detect"): "cv2 cv3 dfl",
    ("Segment", "Segment26"): "cv2 cv3 dfl cv4 proto",
    ("OBB", "OBB26", "Pose"): "cv2 cv3 dfl cv4",
    ("Pose26",): "cv2 cv3 dfl cv4 cv4_kpts cv4_sigma flow_model",
    ("Classify",): "conv pool drop linear",
}
LAYERS: dict[str, type[Layer]] = {
    **dict.fromkeys(("Conv", "DWConv"), _Convolution),
    **dict.fromkeys(("Bottleneck", "CIB", "SCDown"), _Chain),
    **dict.fromkeys(("C3", "C3k"), _TwoPaths),
    **dict.fromkeys(("C2f", "C3k2", "C2fCIB"), _EveryStage),
    **dict.fromkeys(("DFL", "RealNVP"), Layer),  # These serve only the decode and the loss.
    **{name: _holder(name, parts) for names, parts in _HEAD_PARTS.items() for name in names},
    "Concat": _Concat,
    "C2": _FirstHalf,
    "C2PSA": _Halves,
    "PSA": _AttendedHalf,
    "PSABlock": _Transformer,
    "Attention": _SelfAttention,
    "SPPF": _PoolingPyramid,
    "RepVGGDW": _LargeKernel,
    "Proto": _Prototypes,
    "Proto26": _PrototypesOfEveryScale,
}
"""Our class for each of Ultralytics' class names."""
