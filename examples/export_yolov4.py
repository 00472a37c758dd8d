"""Export a YOLOv4 written in PyTorch, whose heads are described by textbook_yolov4.yaml.

Run it as `python export_yolov4.py CHECKPOINT`.
"""

import sys
from pathlib import Path

from textbook_yolov4 import YoloV4

import yolo_deploy as yd

print(yd.export(YoloV4(), Path(__file__).with_name("textbook_yolov4.yaml"), weights=sys.argv[1]))
