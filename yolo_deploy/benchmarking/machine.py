"""What a figure was measured on."""

import platform
import re
from pathlib import Path

from yolo_deploy.core.cpu import allowed_cores


def processor() -> str:
    info = Path("/proc/cpuinfo")
    name = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return f"{name[1] if name else platform.machine()}, {allowed_cores()} cores"
