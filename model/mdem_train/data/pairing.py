"""Finds the image that a label file names. Tools store paths from other machines, or no path at all."""

import os
import unicodedata
from collections import defaultdict
from functools import cached_property
from itertools import takewhile
from operator import eq
from pathlib import Path, PurePath, PureWindowsPath

from mdem.errors import DataError
from mdem_train.data.frames import Split
from mdem_train.data.layout import is_image, locate, walk


class ImageFinder:
    """Looks in the data set's `root` or, if that holds labels only, in the folder `top` that the user gave."""

    def __init__(self, root: Path, top: Path) -> None:
        self._root, self._top = root, top

    def find(self, names: tuple[str, ...], label_file: Path, split: Split | None) -> Path:
        for name in filter(None, names):
            stated = PureWindowsPath(name)  # Takes both kinds of slash.
            beside = label_file.parent / stated.as_posix()
            if is_image(beside) and os.path.isfile(beside):  # noqa: PTH113 - `Path.is_file` raises on overlong names.
                return Path(os.path.normpath(beside))
            # Numbering often starts again in each split, so a namesake in another split is another photo.
            own_folder = split is not None and split in self._splits
            found = [path for path, its in self._index.get(_key(stated), []) if its == split or not own_folder]
            if found:
                return _closest(found, stated, label_file)
        raise DataError("bad_labels", "the image was not found")

    @cached_property
    def _index(self) -> dict[str, list[tuple[Path, Split | None]]]:
        index = defaultdict(list)
        for top in self._root, self._top:
            for folder, files in walk(top):
                split = locate(folder, top)[1]
                for image in filter(is_image, map(folder.joinpath, files)):
                    index[_key(image)].append((image, split))
            if index:
                break
        return index

    @cached_property
    def _splits(self) -> set[Split | None]:
        return {split for namesakes in self._index.values() for _, split in namesakes}


def _key(path: PurePath) -> str:
    """Without the suffix, which changes when images are converted."""
    return unicodedata.normalize("NFC", path.stem if is_image(path) else path.name).casefold()


def _closest(namesakes: list[Path], stated: PurePath, label_file: Path) -> Path:
    def likeness(path: Path) -> tuple[int, ...]:
        pairs = (
            (path.parts[::-1], stated.parts[::-1]),
            (path.parts, label_file.parts),
            (path.parent.parts[::-1], label_file.parent.parts[::-1]),
        )
        # A PNG beside a JPEG of the same name is usually its mask.
        return *(sum(takewhile(bool, map(eq, *pair))) for pair in pairs), path.suffix.lower() != ".png"

    best, *others = sorted(namesakes, key=likeness, reverse=True)
    if others and likeness(others[0]) == likeness(best):
        raise DataError("bad_labels", "several images have this name")
    return best
