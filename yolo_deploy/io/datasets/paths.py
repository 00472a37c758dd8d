"""Finding the files that a dataset names, without ever choosing between two candidates."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from difflib import get_close_matches
from functools import lru_cache
from itertools import takewhile
from pathlib import Path, PurePosixPath

from yolo_deploy.core.errors import YoloDeployError
from yolo_deploy.io.datasets.dataset import Split
from yolo_deploy.io.files import portable
from yolo_deploy.io.text_files import read_lines

_SPLIT_FOLDERS = {"train": ("train", "training"), "val": ("val", "valid", "validation", "test")}


def folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def on_disk(path: Path) -> Path:
    """The path itself, unless it is missing and has exactly one other spelling."""
    if os.path.lexists(path) or not path.name:
        return path
    if not (folder := on_disk(path.parent)).is_dir():
        return path
    if (same := folder / path.name).exists():
        return same
    spellings = _names(folder.absolute(), folder.stat().st_mtime_ns).get(folded(path.name), ())
    return folder / spellings[0] if len(spellings) == 1 else path


@lru_cache(64)
def _names(folder: Path, _changed: int) -> dict[str, list[str]]:
    names = defaultdict[str, list[str]](list)
    for path in folder.glob("*"):
        names[folded(path.name)].append(path.name)
    return names


def split_folder(folder: Path, split: Split) -> Path | None:
    """Return the subfolder that is named after a split and is not empty, if there is one."""
    named = (on_disk(folder / name) for name in _SPLIT_FOLDERS[split])
    found = [path for path in named if any(path.glob("[!.]*"))]
    # Test images serve for validation only where there are no others.
    found = [path for path in found if path.name.lower() != "test"] or found
    return only_one(found, f"the {split} split of {folder}")


def working_folder(dataset: Path) -> list[Path]:
    """Return the working folder as a base for paths, but only if the dataset is inside it."""
    return [Path.cwd()] if dataset.absolute().is_relative_to(Path.cwd()) else []


def only_one(candidates: Iterable[Path], what: str) -> Path | None:
    """Return the candidate that exists, or None. Two different ones are an error."""
    found = {path.resolve(): path for path in [*map(on_disk, candidates)][::-1] if path.exists()}
    if len(found) > 1:
        first, second, *_ = sorted(found)
        raise YoloDeployError(
            f"{what} is ambiguous: it could be {first} or {second}. Write the full path, or move "
            "one of them."
        )
    return next(iter(found.values()), None)


def locate(
    written: object,
    named_in: Path,
    near: Sequence[Path],
    far: Sequence[Path] = (),
    former_names: Collection[str] = (),
    splits: Collection[str] = (),
) -> Path:
    """Return the file or folder that a dataset's file names.

    Args:
        written: The path, as the file has it.
        named_in: That file.
        near: The folders that the format's paths start from.
        far: Folders to try next, such as the one that the trainer was run in.
        former_names: What the dataset's folder is known to have been called before it moved.
        splits: The paths of all the dataset's splits, as that file has them.
    """
    path, what = PurePosixPath(portable(written)), f"{written}, which {named_in} names,"
    if found := only_one((base / path for base in near), what):
        return found
    # A folder keeps its parent's name too, or valid/images could match another split's images.
    keep = 1 if path.suffix else 2
    guesses = [*(base / path for base in far), *moved(path, near, keep, former_names, splits)]
    if found := only_one(guesses, what):
        return found
    raise not_found(written, named_in, near[0])


def not_found(written: object, named_in: Path, base: Path) -> YoloDeployError:
    meant = _respelled(base / portable(written))
    advice = f"Did you mean {meant}?" if meant else "Correct that path."
    return YoloDeployError(f"cannot find {written}, which {named_in} names. {advice}")


def moved(
    path: PurePosixPath,
    homes: Iterable[Path],
    keep: int,
    former_names: Collection[str] = (),
    splits: Collection[str] = (),
) -> list[Path]:
    """Return where a missing path is in each of `homes`, if its dataset has moved there.

    Leading folders are dropped, and at least `keep` parts stay. A path that never leaves the
    dataset's folder has not moved with it, so it may lose only a name of that folder itself.
    Darknet's users and CVAT call that folder `data`. A dataset moves as a whole, so the dropped
    folders must lead every one of its `splits`. A split that lay elsewhere is simply missing.
    """
    found, parts = [], path.parts
    for home in homes:
        own_names = {home.resolve().name, "data", *former_names}
        is_inside = (home / path).resolve().is_relative_to(home.resolve())
        is_inside = is_inside and not re.match("[A-Za-z]:", str(path))
        meant: set[Path] = set()
        for start in range(1, len(parts) - keep + 1):
            if respelled := _respelled(home.joinpath(*parts[start - 1 :])):
                meant.add(respelled.resolve())
            if any(
                PurePosixPath(portable(split)).parts[:start] != parts[:start] for split in splits
            ):
                break
            if is_inside and (parts[start - 1] not in own_names or (home / parts[0]).exists()):
                continue
            if (candidate := on_disk(home.joinpath(*parts[start:]))).exists():
                # If correcting a typo leads to some other folder, that is the likelier meaning.
                found += [candidate] if meant <= {candidate.resolve()} else []
                break
    return found


def _respelled(path: Path) -> Path | None:
    """Return an existing path that differs from a missing one by a typo in one of its parts."""
    if not (missing := [*takewhile(lambda part: not part.exists(), (path, *path.parents))]):
        return None
    wrong = missing[-1]
    folders = [entry.name for entry in wrong.parent.glob("*") if entry.is_dir()]
    names = get_close_matches(wrong.name, folders, cutoff=0.7)
    return next(
        filter(Path.exists, (wrong.parent / n / path.relative_to(wrong) for n in names)), None
    )


def named_images(
    dataset: Path, names: Sequence[str], places: Sequence[Sequence[Path]], advice: str
) -> list[Path]:
    """Return the images that a table or a COCO file names, all from one folder.

    `places` holds groups of equally likely folders, the likeliest group first. The leading
    folders that all the names share are dropped if need be, since labelling servers add theirs.
    """
    paths = [PurePosixPath(name).parts for name in names]
    levels = zip(*(parts[:-1] for parts in paths), strict=False)
    shared = [*takewhile(lambda level: len({*level}) == 1, levels)]
    for start in range(len(shared) + 1):
        for folders in places:
            readings = [
                [on_disk(folder.joinpath(*parts[start:])) for parts in paths]
                for folder in folders
                if on_disk(folder.joinpath(*paths[0][start:])).is_file()
            ]
            if readings:
                whole = [files for files in readings if all(map(Path.is_file, files))]
                only_one((files[0] for files in whole), f"{names[0]}, which {dataset} names,")
                return (whole or readings)[0]
    raise YoloDeployError(f"cannot find {names[0]}, the first image of {dataset}. {advice}")


def listed_images(
    listing: Path, root: Path, far: Sequence[Path], former_names: Collection[str] = ()
) -> list[Path]:
    """Return the images of a list file.

    Every line is resolved as the first one is, so that none can match another folder's image.
    """
    lines = [portable(line.strip('"')) for line in read_lines(listing)]
    if not lines:
        raise YoloDeployError(f"{listing} lists no images.")
    # Ultralytics defines ./ as the list's own folder.
    near = [listing.parent] if lines[0].startswith("./") else [listing.parent, root]
    found = locate(lines[0], listing, near, [root, *far], former_names)
    first = PurePosixPath(lines[0])
    while first.name and folded(first.name) == folded(found.name):
        first, found = first.parent, found.parent
    paths = (
        p.relative_to(first) if p.is_relative_to(first) else p for p in map(PurePosixPath, lines)
    )
    return [on_disk(found / path) for path in paths]
