"""The head of YOLOv3 and YOLOv4: Darknet's [yolo] layer. The base class has its formulas."""

from yolo_deploy.graph.heads.base import HeadDecoder


class Yolo(HeadDecoder):
    name, kernel_id = "yolo", 0


DECODER = Yolo()
