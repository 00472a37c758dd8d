"""The head of Scaled-YOLOv4: Darknet's [yolo] layer with new_coords=1.

It has YOLOv5's formulas, but the network's last convolution has already applied the sigmoid.
"""

from yolo_deploy.graph.heads.yolov5 import Yolov5


class NewCoords(Yolov5):
    name, kernel_id = "new_coords", 1
    is_activated = True
    default_scale_xy = 1.0


DECODER = NewCoords()
