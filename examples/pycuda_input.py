"""Find the objects in an image that is already on the GPU, as a PyCUDA array.

Run it as `python pycuda_input.py ENGINE IMAGE`. This example has not been run.
"""

import sys

import cv2
import pycuda.autoprimaryctx  # noqa: F401  # The usual autoinit would make a separate context.
from pycuda import gpuarray

import yolo_deploy as yd

image = gpuarray.to_gpu(cv2.imread(sys.argv[2]))
with yd.Detector(sys.argv[1]) as detector:
    found = detector(image)
for label, box in zip(found.label, found.xyxy, strict=True):
    print(label, box)
