"""Measure the AP that fine-tuning and quantization-aware training give on the test data."""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import yolo_deploy as yd
from yolo_deploy.backends.common.reference import reference_runner
from yolo_deploy.compression.report import REPORT_KEY
from yolo_deploy.graph.artifact import load_artifact
from yolo_deploy.io.datasets import load_dataset


def train(*arguments: object) -> None:
    started = time.monotonic()
    command = [sys.executable, "-m", "yolo_deploy", "train", *map(str, arguments)]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    print(f"Training took {time.monotonic() - started:.0f} s.")


def write_split(annotations: Path, part: slice, classes: list[str], path: Path) -> Path:
    """Write COCO labels that have only a slice of the images, and only these classes."""
    coco = json.loads(annotations.read_text())
    images = sorted(coco["images"], key=lambda image: image["id"])[part]
    for image in images:
        image["file_name"] = str(annotations.absolute().parent / "images" / image["file_name"])
    categories = [category for category in coco["categories"] if category["name"] in classes]
    wanted = {(image["id"], category["id"]) for image in images for category in categories}
    objects = [a for a in coco["annotations"] if (a["image_id"], a["category_id"]) in wanted]
    path.write_text(
        json.dumps({"images": images, "categories": categories, "annotations": objects})
    )
    return path


def fine_tuning(data: Path, classes: list[str], folder: Path) -> None:
    """Fine-tune on 400 images, and print the AP on the other 100 before and after.

    The run holds out validation images of its own, so those 100 do not choose the checkpoint.
    """
    cfg, names = data / "models/yolov4-tiny.cfg", data / "models/coco.names"
    annotations = data / "coco-val/annotations.json"
    first = write_split(annotations, slice(400), classes, folder / "first.json")
    last = load_dataset(write_split(annotations, slice(400, None), classes, folder / "last.json"))
    train(cfg, "--names", names, "--data", first, "--epochs", 6, "-o", folder / "run")
    for title, model, own_names in (("COCO", cfg, names), ("tuned", folder / "run/best.pt", None)):
        artifact = yd.export(model, names=own_names, output=folder / f"{title}.onnx")
        scores = yd.Detector(artifact).evaluate(last)
        print(f"{title}: AP {scores['ap']:.2f}, AP50 {scores['ap50']:.2f}")


def quantization(data: Path, epochs: int, folder: Path) -> None:
    """Print the AP that INT8 costs after calibration alone, and after QAT."""
    cfg, images = data / "models/yolo-fastest-1.1-xl.cfg", data / "coco-train/images"
    labelled = load_dataset(data / "coco-val/annotations.json")
    fp32 = yd.Detector(yd.export(cfg, output=folder / "fp32.onnx")).evaluate(labelled)["ap"]
    for budget, settings in ((0.5, ()), (100, ("--set", "int8_budget=100"))):
        run = folder / f"qat{budget}"
        train(cfg, "--qat", "--data", images, "--epochs", epochs, *settings, "-o", run)
        for title, model in (("calibration", cfg), ("--qat", run / "best.pt")):
            path = folder / "int8.onnx"
            yd.export(model, precision="int8", calib=images, max_ap_drop=budget, output=path)
            report = json.loads(load_artifact(path)[0].metadata_props[REPORT_KEY])
            cpu, gpu = (
                fp32 - yd.Detector(f).evaluate(labelled)["ap"]
                for f in (path, reference_runner(path))
            )
            print(
                f"{title}, budget {budget}: {report['convolutions'] - len(report['left_out'])} "
                f"convolutions, {report['share_of_operations']:.0%} of the operations. "
                f"AP drop on the CPU {cpu:.2f} (estimated {report['ap_drop']['CPU']:.2f}), in "
                f"TensorRT's form {gpu:.2f} ({report['ap_drop']['TensorRT']:.2f})"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["fine-tune", "qat"])
    parser.add_argument("data", type=Path)
    parser.add_argument("--classes", default="person,car,chair,bottle")
    parser.add_argument("--qat-epochs", type=int, default=30)
    args = parser.parse_args()
    with TemporaryDirectory() as folder:
        if args.what == "qat":
            quantization(args.data, args.qat_epochs, Path(folder))
        else:
            fine_tuning(args.data, args.classes.split(","), Path(folder))


if __name__ == "__main__":
    main()
