"""Read a classification dataset from a CSV file with an image's path and its class on each line."""

import csv
import io
import re
from pathlib import Path
from unicodedata import normalize

from yolo_deploy.core.errors import YoloDeployError
from yolo_deploy.core.spec import index_labels
from yolo_deploy.io.datasets.dataset import Dataset, Sample
from yolo_deploy.io.datasets.paths import cwd_if_ancestor, find_named_images
from yolo_deploy.io.files import with_forward_slashes
from yolo_deploy.io.finding import IMAGE_SUFFIXES
from yolo_deploy.io.text_files import read_text

_CLASS_COLUMN_TITLES = ("label", "labels", "class", "category")
_FILE_NAME = re.compile(r"\.[a-z]{3,4}$", re.IGNORECASE)


def read_class_csv(path: Path) -> Dataset:
    """Read the CSV file. Classes that are all small whole numbers are taken as class indices."""
    rows = _read_rows(path)
    column = None
    # The data starts at the first row that names a file. The row before that is the header.
    first = next(
        (index for index, (_, cells) in enumerate(rows) if any(map(_FILE_NAME.search, cells))), 1
    )
    if rows and first:
        header, rows = rows[first - 1][1], rows[first:]
        column = next(
            (i for i, title in enumerate(header) if title.lower() in _CLASS_COLUMN_TITLES), None
        )
    if not rows:
        raise YoloDeployError(f"{path} lists no images. Each line needs a path and a class.")
    class_of_image: dict[str, str] = {}
    for line, cells in rows:
        images = [cell for cell in cells if _is_image(cell)]
        others = [c for i, c in enumerate(cells) if c and not _is_image(c) and column in (None, i)]
        if len(images) != 1 or len(others) != 1:
            raise YoloDeployError(
                f"{path}, line {line}: expected an image's path and its class, found "
                f"{', '.join(cells)[:80]!r}. With more columns, a header must call one `label`."
            )
        name = normalize("NFC", others[0])
        if class_of_image.setdefault(with_forward_slashes(images[0]), name) != name:
            raise YoloDeployError(f"{path}, line {line}: {images[0]} already has another class.")
    classes = tuple(sorted(set(class_of_image.values())))
    if are_indices := all(name.isdecimal() and str(int(name[:4])) == name for name in classes):
        classes = index_labels(max(map(int, classes)) + 1)
    here, class_ids = path.absolute().parent, {name: i for i, name in enumerate(classes)}
    search_folders = ([here / path.stem], [here, here / "images"], cwd_if_ancestor(path))
    files = find_named_images(
        path, [*class_of_image], search_folders, "Its paths start from its own folder."
    )
    samples = map(Sample.of_class, files, (class_ids[name] for name in class_of_image.values()))
    return Dataset(path, classes, tuple(samples), classes_are_ordered=are_indices, has_boxes=False)


def _read_rows(path: Path) -> list[tuple[int, list[str]]]:
    """Parse with each possible delimiter, and keep the result that splits off most image paths."""
    # Spreadsheets write semicolons in locales where the comma is the decimal mark.
    text = read_text(path)
    attempts = (_parse_rows(path, text, delimiter) for delimiter in "\t;,")
    return max(
        attempts, key=lambda rows: sum(len(c) > 1 and any(map(_is_image, c)) for _, c in rows)
    )


def _parse_rows(path: Path, text: str, delimiter: str) -> list[tuple[int, list[str]]]:
    """Return the line number and the cells of each row that is not empty."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
    except csv.Error as error:
        raise YoloDeployError(f"{path}, line {reader.line_num}: {error}.") from error
    return [(line, cells) for line, cells in rows if any(cells)]


def _is_image(cell: str) -> bool:
    return cell.lower().endswith(IMAGE_SUFFIXES)
