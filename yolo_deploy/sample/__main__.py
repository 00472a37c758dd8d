"""Write the sample model's training dataset: python -m yolo_deploy.sample FOLDER"""

from pathlib import Path

import typer

from yolo_deploy.sample.scenes import TRAINING_SEEDS, VALIDATION_SEEDS, write_dataset


def main(folder: Path) -> None:
    folder.mkdir(parents=True)  # The folder must be new, so that no dataset is overwritten.
    print(write_dataset(folder, TRAINING_SEEDS, VALIDATION_SEEDS))


typer.run(main)
