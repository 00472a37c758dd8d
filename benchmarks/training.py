"""Fine-tuning and quantization-aware training on the test data, through the command line."""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import yolo_deploy as yd
from yolo_deploy.backends.common.reference import reference_runner
from yolo_deploy.benchmarking.accuracy import score
from yolo_deploy.compression.report import REPORT_KEY
from yolo_deploy.graph.artifact import load_artifact
from yolo_deploy.io.datasets import load_dataset


def train(*arguments: object) -> None:
    started = time.monotonic()
    command = [sys.executable, "-m", "yolo_deploy", "train", *map(str, arguments)]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    print(f"Training took {time.monotonic() - started:.0f} s.")


def write_split(annotations: Path, part: slice, classes: list[str], path: Path) -> Path:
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
    """The run holds out its own validation images, so the last 100 choose nothing."""
    cfg, names = data / "models/yolov4-tiny.cfg", data / "models/coco.names"
    annotations = data / "coco-val/annotations.json"
    first = write_split(annotations, slice(400), classes, folder / "first.json")
    last = load_dataset(write_split(annotations, slice(400, None), classes, folder / "last.json"))
    train(cfg, "--names", names, "--data", first, "--epochs", 6, "-o", folder / "run")
    for title, model, own_names in (("COCO", cfg, names), ("tuned", folder / "run/best.pt", None)):
        artifact = yd.export(model, names=own_names, output=folder / f"{title}.onnx")
        found = score(yd.Detector(artifact), last).overall
        print(f"{title}: AP {found['ap']:.2f}, AP50 {found['ap50']:.2f}")


def quantization(data: Path, epochs: int, folder: Path) -> None:
    cfg, images = data / "models/yolo-fastest-1.1-xl.cfg", data / "coco-train/images"
    labelled = load_dataset(data / "coco-val/annotations.json")
    fp32 = score(yd.Detector(yd.export(cfg, output=folder / "fp32.onnx")), labelled).ap
    for budget, settings in ((0.5, ()), (100, ("--set", "int8_budget=100"))):
        run = folder / f"qat{budget}"
        train(cfg, "--qat", "--data", images, "--epochs", epochs, *settings, "-o", run)
        for title, model in (("calibration", cfg), ("--qat", run / "best.pt")):
            path = folder / "int8.onnx"
            yd.export(model, precision="int8", calib=images, max_ap_drop=budget, output=path)
            facts = json.loads(load_artifact(path)[0].metadata_props[REPORT_KEY])
            cpu, gpu = (
                fp32 - score(yd.Detector(f), labelled).ap for f in (path, reference_runner(path))
            )
            print(
                f"{title}, budget {budget}: {facts['convolutions'] - len(facts['left_out'])} "
                f"convolutions, {facts['share_of_operations']:.0%} of the operations. "
                f"AP drop on the CPU {cpu:.2f} (estimated {facts['ap_drop']['CPU']:.2f}), in "
                f"TensorRT's form {gpu:.2f} ({facts['ap_drop']['TensorRT']:.2f})"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["fine-tune", "qat"])
    parser.add_argument("data", type=Path)
    parser.add_argument("--classes", default="person,car,chair,bottle")
    parser.add_argument("--qat-epochs", type=int, default=30)
    given = parser.parse_args()
    with TemporaryDirectory() as folder:
        if given.what == "qat":
            quantization(given.data, given.qat_epochs, Path(folder))
        else:
            fine_tuning(given.data, given.classes.split(","), Path(folder))


if __name__ == "__main__":
    main()
