"""The head of YOLOv2: Darknet's [region] layer, which has a softmax over its classes."""

from yolo_deploy.graph.heads.base import HeadDecoder


class Region(HeadDecoder):
    name, kernel_id = "region", 3
    anchors_in_cells = True
    uses_softmax = True


DECODER = Region()
