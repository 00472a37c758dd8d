"""Write the kit that lets the GPU check run on a machine with PyTorch and no network.

The kit holds a part of the test data, and the wheels that a usual PyTorch image lacks. This module
uses the standard library alone, because the check imports it before those wheels are installed.
"""

import argparse
import gzip
import json
import shutil
import subprocess
import sys
from pathlib import Path

KIT = Path(__file__).parents[1] / "gpu-kit"
MAX_MIB = 58
WHEELS = ("hotcoco", "imagesize", "msgspec", "polygraphy")
MODELS = ("yolov4-tiny.cfg", "yolov4-tiny.weights", "coco.names", "yolov8n.onnx")
POSE_MODEL, SEGMENTATION_MODEL = "yolo11n-pose.pt", "yolo11n-seg-dq.onnx"
SCORED_IMAGES, CALIBRATION_IMAGES = 32, 16


def copy_data(source: Path, target: Path) -> None:
    """Copy the models, and the first few COCO images with their labels."""
    labels = json.loads((source / "coco-val/annotations.json").read_text())
    labels["images"] = labels["images"][:SCORED_IMAGES]
    kept = {image["id"] for image in labels["images"]}
    labels["annotations"] = [box for box in labels["annotations"] if box["image_id"] in kept]
    calibration = sorted((source / "coco-train/images").iterdir())[:CALIBRATION_IMAGES]
    names = [
        *(f"models/{name}" for name in (*MODELS, POSE_MODEL)),
        "reference/detections.json",
        *json.loads((source / "reference/detections.json").read_text())["yolov4-tiny"],
        *(f"coco-val/images/{Path(image['file_name']).name}" for image in labels["images"]),
        *(f"coco-train/images/{path.name}" for path in calibration),
    ]
    for name in names:
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source / name, target / name)
    (target / "coco-val/annotations.json").write_text(json.dumps(labels))
    # Its weights were once 8-bit, so it shrinks to a quarter. The highest level takes minutes.
    packed = gzip.compress((source / "models" / SEGMENTATION_MODEL).read_bytes(), compresslevel=5)
    (target / f"models/{SEGMENTATION_MODEL}.gz").write_bytes(packed)


def download_wheels(target: Path, python: str, processor: str) -> None:
    command = [sys.executable, "-m", "pip", "download", "--quiet", "--dest", str(target)]
    command += ["--no-deps", "--only-binary=:all:", "--python-version", python]
    command += [f"--platform=manylinux{glibc}_{processor}" for glibc in ("2014", "_2_28")]
    subprocess.run([*command, *WHEELS], check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of test data")
    parser.add_argument("--python", default="3.12", help="the GPU machine's version of Python")
    parser.add_argument("--processor", default="x86_64", help="the GPU machine's `uname -m`")
    args = parser.parse_args()
    if not (args.data / "models").is_dir():
        sys.exit(f"{args.data} does not hold the test data. Name its folder with DATA=.")
    shutil.rmtree(KIT, ignore_errors=True)
    copy_data(args.data, KIT / "data")
    download_wheels(KIT / "wheels", args.python, args.processor)
    mib = sum(path.stat().st_size for path in KIT.rglob("*") if path.is_file()) / 2**20
    if mib > MAX_MIB:
        sys.exit(f"{KIT.name} takes {mib:.1f} MiB, and must stay within {MAX_MIB}.")
    print(f"{KIT.name} takes {mib:.1f} MiB. Copy it with the checkout, and run `make gpu-check`.")


if __name__ == "__main__":
    main()
