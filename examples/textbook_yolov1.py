"""YOLOv1 in PyTorch, as tutorials write it. export_yolov1.py exports it.

Each cell of its output has x, y, w, h and a confidence for each of its boxes, and then its classes.
"""

from torch import nn

# Each convolution is its number of filters, kernel size and stride. None is a max pool.
_LAYERS = [
    *[(64, 7, 2), None, (192, 3, 1), None],
    *[(128, 1, 1), (256, 3, 1), (256, 1, 1), (512, 3, 1), None],
    *[(256, 1, 1), (512, 3, 1)] * 4,
    *[(512, 1, 1), (1024, 3, 1), None],
    *[(512, 1, 1), (1024, 3, 1)] * 2,
    *[(1024, 3, 1), (1024, 3, 2), (1024, 3, 1), (1024, 3, 1)],
]


class YoloV1(nn.Sequential):
    def __init__(self, classes: int = 20, grid: int = 7, boxes: int = 2, hidden: int = 512) -> None:
        """The paper has 4,096 hidden units, which makes a checkpoint of 1.1 GB."""
        super().__init__()
        channels = 3
        for layer in _LAYERS:
            if layer is None:
                self.append(nn.MaxPool2d(2))
                continue
            filters, size, stride = layer
            self.append(nn.Conv2d(channels, filters, size, stride, size // 2, bias=False))
            self.extend([nn.BatchNorm2d(filters), nn.LeakyReLU(0.1)])
            channels = filters
        self.extend([nn.Flatten(), nn.Linear(channels * grid * grid, hidden), nn.LeakyReLU(0.1)])
        self.extend([nn.Dropout(0.5), nn.Linear(hidden, grid * grid * (5 * boxes + classes))])
