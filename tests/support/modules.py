"""Small PyTorch YOLOs as users write them. The file also serves as FILE.py:build."""

import torch
from torch import nn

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
