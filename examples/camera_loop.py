"""Print the objects in a camera's view whenever they change.

    python camera_loop.py ARTIFACT [SOURCE]

SOURCE is a camera's number (0 by default), an address or a video file.
"""

import sys
from collections import Counter

import yolo_deploy as yd

artifact, source = sys.argv[1], sys.argv[2] if len(sys.argv) > 2 else "0"
previous = None
with yd.Detector(artifact) as detector, detector.stream(source) as frames:
    for frame in frames:  # The next frame is decoded and detected while this body runs.
        in_view = Counter(frame.detections.label.tolist())
        if in_view != previous:
            print(f"{frame.time:.2f} s: {dict(in_view)}", flush=True)
        previous = in_view
