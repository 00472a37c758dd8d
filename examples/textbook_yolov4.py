"""YOLOv4 in PyTorch, as tutorials write it. export_yolov4.py exports it.

It has a CSPDarknet53 backbone, SPP and PAN. Each head has the shape [N, A, H, W, 5 + C].
"""

import torch
from torch import Tensor, nn
from torch.nn import functional


class Mish(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x * torch.tanh(functional.softplus(x))


def conv(inputs: int, outputs: int, size: int, stride: int = 1, mish: bool = False) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False),
        nn.BatchNorm2d(outputs),
        Mish() if mish else nn.LeakyReLU(0.1, inplace=True),
    )


def alternate(inputs: int, width: int, count: int) -> nn.Module:
    """Return `count` convolutions that are 1x1 and 3x3 in turn, and end on a 1x1."""
    layers = [conv(inputs, width, 1)]
    for _ in range(count // 2):
        layers += [conv(width, 2 * width, 3), conv(2 * width, width, 1)]
    return nn.Sequential(*layers)


class CspStage(nn.Module):
    def __init__(self, inputs: int, outputs: int, blocks: int) -> None:
        super().__init__()
        half = outputs // 2
        width = outputs if blocks == 1 else half
        self.down = conv(inputs, outputs, 3, 2, mish=True)
        self.bypass = conv(outputs, width, 1, mish=True)
        self.enter = conv(outputs, width, 1, mish=True)
        self.blocks = nn.ModuleList(
            nn.Sequential(conv(width, half, 1, mish=True), conv(half, width, 3, mish=True))
            for _ in range(blocks)
        )
        self.leave = conv(width, width, 1, mish=True)
        self.join = conv(2 * width, outputs, 1, mish=True)

    def forward(self, x: Tensor) -> Tensor:
        x = self.down(x)
        y = self.enter(x)
        for block in self.blocks:
            y = y + block(y)
        return self.join(torch.cat([self.leave(y), self.bypass(x)], 1))


class YoloV4(nn.Module):
    def __init__(self, classes: int = 80) -> None:
        super().__init__()
        self.stem = conv(3, 32, 3, mish=True)
        stages = ((64, 1), (128, 2), (256, 8), (512, 8), (1024, 4))
        self.stages = nn.ModuleList(CspStage(width // 2, width, n) for width, n in stages)
        self.before_spp, self.after_spp = alternate(1024, 512, 3), alternate(2048, 512, 3)
        self.reduce = nn.ModuleList(conv(2 * width, width, 1) for width in (256, 128))
        self.lateral = nn.ModuleList(conv(2 * width, width, 1) for width in (256, 128))
        self.top_down = nn.ModuleList(alternate(2 * width, width, 5) for width in (256, 128))
        self.down = nn.ModuleList(conv(width // 2, width, 3, 2) for width in (256, 512))
        self.bottom_up = nn.ModuleList(alternate(2 * width, width, 5) for width in (256, 512))
        self.heads = nn.ModuleList(
            nn.Sequential(conv(width, 2 * width, 3), nn.Conv2d(2 * width, 3 * (5 + classes), 1))
            for width in (128, 256, 512)
        )

    def forward(self, images: Tensor) -> list[Tensor]:
        features = [self.stem(images)]
        for stage in self.stages:
            features.append(stage(features[-1]))
        x = self.before_spp(features.pop())
        pools = [functional.max_pool2d(x, size, 1, size // 2) for size in (13, 9, 5)]
        coarse_to_fine = [self.after_spp(torch.cat([*pools, x], 1))]
        for reduce, lateral, mix in zip(self.reduce, self.lateral, self.top_down, strict=True):
            larger = functional.interpolate(reduce(coarse_to_fine[-1]), scale_factor=2)
            coarse_to_fine.append(mix(torch.cat([lateral(features.pop()), larger], 1)))
        levels = [coarse_to_fine.pop()]
        for down, mix in zip(self.down, self.bottom_up, strict=True):
            levels.append(mix(torch.cat([down(levels[-1]), coarse_to_fine.pop()], 1)))
        raw = [head(level) for head, level in zip(self.heads, levels, strict=True)]
        return [y.view(y.shape[0], 3, -1, *y.shape[2:]).permute(0, 1, 3, 4, 2) for y in raw]


def build() -> nn.Module:
    return YoloV4()
