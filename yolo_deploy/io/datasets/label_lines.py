"""Read text files that have an object on each line, and report all their bad lines at once."""

import re
from collections.abc import Callable
from pathlib import Path

from yolo_deploy.core.errors import YoloDeployError, listed_problems
from yolo_deploy.io.datasets.dataset import Annotation
from yolo_deploy.io.text_files import read_text

ParseWords = Callable[[list[str]], Annotation | None]
"""Returns a line's object, if it has one. A ValueError says what is wrong with the line."""


def parse_lines(
    path: Path, parse: ParseWords, problems: list[str], comment: str = "#"
) -> list[Annotation]:
    """Return a label file's objects, and add a message to `problems` for each bad line.

    `comment` is a regular expression for the start of a comment.
    """
    objects = []
    for number, line in enumerate(read_text(path).splitlines(), 1):
        try:
            if (words := re.split(comment, line)[0].split()) and (found := parse(words)):
                objects.append(found)
        except ValueError as error:
            problems.append(f"{path}, line {number}: {error}.")
    return objects


def raise_problems(problems: list[str]) -> None:
    if problems:
        raise YoloDeployError(listed_problems(problems))
