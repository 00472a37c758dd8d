"""Find the files that a dataset names, even if it has moved or was made on another system.

A path that could mean two different files is an error, since a guess could train or score on the
wrong images.
"""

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
from yolo_deploy.io.files import with_forward_slashes
from yolo_deploy.io.text_files import read_lines

_SPLIT_FOLDERS = {"train": ("train", "training"), "val": ("val", "valid", "validation", "test")}


def fold_case(name: str) -> str:
    """Return a file name in a form that ignores case and the Unicode encoding of accents."""
    return unicodedata.normalize("NFC", name).casefold()


def spelling_on_disk(path: Path) -> Path:
    """Return a path as it is spelled on disk, or unchanged if there is not exactly one match.

    Windows ignores case, and macOS ignores how an accent is encoded, so a dataset that was made on
    either can spell one name in two ways.
    """
    if os.path.lexists(path) or not path.name:
        return path
    if not (folder := spelling_on_disk(path.parent)).is_dir():
        return path
    if (same := folder / path.name).exists():
        return same
    entries = _entries_by_folded_name(folder.absolute(), folder.stat().st_mtime_ns)
    spellings = entries.get(fold_case(path.name), ())
    return folder / spellings[0] if len(spellings) == 1 else path


@lru_cache(64)
def _entries_by_folded_name(folder: Path, _modified_ns: int) -> dict[str, list[str]]:
    """List a folder. Its modification time is an argument so that a change misses the cache."""
    names = defaultdict[str, list[str]](list)
    for path in folder.glob("*"):
        names[fold_case(path.name)].append(path.name)
    return names


def split_folder(folder: Path, split: Split) -> Path | None:
    """Return the subfolder that is named after a split and is not empty, if there is one."""
    named = (spelling_on_disk(folder / name) for name in _SPLIT_FOLDERS[split])
    found = [path for path in named if any(path.glob("[!.]*"))]
    # Test images serve for validation only where there are no others.
    found = [path for path in found if path.name.lower() != "test"] or found
    return only_existing_path(found, f"the {split} split of {folder}")


def cwd_if_ancestor(dataset: Path) -> list[Path]:
    """Return the working folder as a base for paths, but only if the dataset is inside it."""
    return [Path.cwd()] if dataset.absolute().is_relative_to(Path.cwd()) else []


def only_existing_path(candidates: Iterable[Path], what: str) -> Path | None:
    """Return the candidate that exists, or None. Two different ones are an error."""
    found = {
        path.resolve(): path for path in [*map(spelling_on_disk, candidates)][::-1] if path.exists()
    }
    if len(found) > 1:
        first, second, *_ = sorted(found)
        raise YoloDeployError(
            f"{what} is ambiguous: it could be {first} or {second}. Write the full path, or move "
            "one of them."
        )
    return next(iter(found.values()), None)


def resolve_path(
    written: object,
    named_in: Path,
    bases: Sequence[Path],
    fallback_bases: Sequence[Path] = (),
    former_names: Collection[str] = (),
    splits: Collection[str] = (),
) -> Path:
    """Return the file or folder that a dataset's file names.

    Args:
        written: The path as it is written in the dataset's file.
        named_in: The dataset's file.
        bases: The folders that the format's paths start from.
        fallback_bases: Folders to try next, such as the one that the trainer was run in.
        former_names: What the dataset's folder is known to have been called before it moved.
        splits: The paths of all the dataset's splits, as they are written in its file.
    """
    path, what = PurePosixPath(with_forward_slashes(written)), f"{written}, which {named_in} names,"
    if found := only_existing_path((base / path for base in bases), what):
        return found
    # When leading folders are dropped, a folder's path keeps its last two parts. Otherwise
    # valid/images could match another split's images.
    min_parts = 1 if path.suffix else 2
    guesses = [
        *(base / path for base in fallback_bases),
        *relocated_paths(path, bases, min_parts, former_names, splits),
    ]
    if found := only_existing_path(guesses, what):
        return found
    raise path_not_found_error(written, named_in, bases[0])


def path_not_found_error(written: object, named_in: Path, base: Path) -> YoloDeployError:
    """Return the error for a missing path, with a suggestion if it looks like a typo."""
    corrected = _correct_typo(base / with_forward_slashes(written))
    advice = f"Did you mean {corrected}?" if corrected else "Correct that path."
    return YoloDeployError(f"cannot find {written}, which {named_in} names. {advice}")


def relocated_paths(
    path: PurePosixPath,
    new_folders: Iterable[Path],
    min_parts: int,
    former_names: Collection[str] = (),
    splits: Collection[str] = (),
) -> list[Path]:
    """Look for a missing path in each of `new_folders`, in case its dataset was moved there.

    Leading folders are dropped from the path until it exists, but at least `min_parts` parts stay.
    A move does not break a relative path that stays inside the dataset's folder. Such a path is
    therefore cut only after a name for that folder itself: its current name, one of
    `former_names`, or `data`, which Darknet's users and CVAT write.

    A dataset moves as a whole, so every one of its `splits` must start with the dropped folders. A
    split that was stored outside those folders counts as missing.
    """
    found, parts = [], path.parts
    for folder in new_folders:
        dataset_folder_names = {folder.resolve().name, "data", *former_names}
        is_inside = (folder / path).resolve().is_relative_to(folder.resolve())
        is_inside = is_inside and not re.match("[A-Za-z]:", str(path))
        corrections: set[Path] = set()
        for start in range(1, len(parts) - min_parts + 1):
            if corrected := _correct_typo(folder.joinpath(*parts[start - 1 :])):
                corrections.add(corrected.resolve())
            if any(
                PurePosixPath(with_forward_slashes(split)).parts[:start] != parts[:start]
                for split in splits
            ):
                break
            if is_inside and (
                parts[start - 1] not in dataset_folder_names or (folder / parts[0]).exists()
            ):
                continue
            if (candidate := spelling_on_disk(folder.joinpath(*parts[start:]))).exists():
                # If correcting a typo leads to some other folder, that is the likelier meaning.
                found += [candidate] if corrections <= {candidate.resolve()} else []
                break
    return found


def _correct_typo(path: Path) -> Path | None:
    """Return an existing path that differs from a missing one by a typo in one of its parts."""
    if not (missing := [*takewhile(lambda part: not part.exists(), (path, *path.parents))]):
        return None
    wrong = missing[-1]
    folders = [entry.name for entry in wrong.parent.glob("*") if entry.is_dir()]
    names = get_close_matches(wrong.name, folders, cutoff=0.7)
    return next(
        filter(Path.exists, (wrong.parent / n / path.relative_to(wrong) for n in names)), None
    )


def find_named_images(
    dataset: Path, names: Sequence[str], search_folders: Sequence[Sequence[Path]], advice: str
) -> list[Path]:
    """Return the images that a CSV or a COCO file names, all from one folder.

    `search_folders` holds groups of equally likely folders, the likeliest group first. Leading
    folders that all the names share are dropped if need be, since labelling servers add their own.
    """
    paths = [PurePosixPath(name).parts for name in names]
    levels = zip(*(parts[:-1] for parts in paths), strict=False)
    shared = [*takewhile(lambda level: len({*level}) == 1, levels)]
    for start in range(len(shared) + 1):
        for folders in search_folders:
            candidates = [
                [spelling_on_disk(folder.joinpath(*parts[start:])) for parts in paths]
                for folder in folders
                if spelling_on_disk(folder.joinpath(*paths[0][start:])).is_file()
            ]
            if candidates:
                complete = [files for files in candidates if all(map(Path.is_file, files))]
                only_existing_path(
                    (files[0] for files in complete), f"{names[0]}, which {dataset} names,"
                )
                return (complete or candidates)[0]
    raise YoloDeployError(f"cannot find {names[0]}, the first image of {dataset}. {advice}")


def read_image_list(
    list_file: Path, root: Path, fallback_bases: Sequence[Path], former_names: Collection[str] = ()
) -> list[Path]:
    """Return the images of a list file.

    The first line decides the base folder for all lines, so none can match another folder's image.
    """
    lines = [with_forward_slashes(line.strip('"')) for line in read_lines(list_file)]
    if not lines:
        raise YoloDeployError(f"{list_file} lists no images.")
    # Ultralytics defines ./ as the list's own folder.
    bases = [list_file.parent] if lines[0].startswith("./") else [list_file.parent, root]
    found = resolve_path(lines[0], list_file, bases, [root, *fallback_bases], former_names)
    first = PurePosixPath(lines[0])
    while first.name and fold_case(first.name) == fold_case(found.name):
        first, found = first.parent, found.parent
    paths = (
        p.relative_to(first) if p.is_relative_to(first) else p for p in map(PurePosixPath, lines)
    )
    return [spelling_on_disk(found / path) for path in paths]
