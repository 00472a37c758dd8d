"""python -m yolo_deploy.sample DIR writes the scenes that the sample was trained on."""

from pathlib import Path

import typer

from yolo_deploy.sample.scenes import TRAINING_SEEDS, VALIDATION_SEEDS, write_dataset


def main(folder: Path) -> None:
    folder.mkdir(parents=True)  # A new one, so that no dataset is written over.
    print(write_dataset(folder, TRAINING_SEEDS, VALIDATION_SEEDS))


typer.run(main)
