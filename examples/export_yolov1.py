"""Export a YOLOv1 written in PyTorch, whose head is described by a dictionary.

Run it as `python export_yolov1.py CHECKPOINT`.
"""

import sys

from textbook_yolov1 import YoloV1

import yolo_deploy as yd

spec = {"size": 448, "classes": 20, "decode": "yolov1", "heads": [{"grid": 7, "boxes": 2}]}
print(yd.export(YoloV1(), spec, weights=sys.argv[1]))
