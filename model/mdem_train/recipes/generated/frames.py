"""Writes the generated pictures, as labelled frames."""

from collections.abc import Sequence
from itertools import chain, islice
from pathlib import Path

import numpy as np
from numpy.random import Generator
from PIL import Image
from pydantic import TypeAdapter
from rich.progress import track
from torch.utils.data import DataLoader, Dataset

from mdem.atomic import replacing
from mdem.imaging import decode
from mdem.metadata import DAMAGE
from mdem.parallel import available_cores, ordered_map
from mdem.region import Region
from mdem_train.data import SHIPPED_TYPES, Box, LabelledFrame
from mdem_train.recipes.generated.asphalt import close_up, with_cracks, with_stones
from mdem_train.recipes.generated.clutter import clutter

ASPHALT, NO_ROAD = "generated_asphalt", "generated_no_road"  # The two sources.
CLOSE_CAMERAS = ("china_motorbike", "china_drone")
POTHOLE_CAMERA = "handheld"  # All its photos have one, so a network would take any damage of that look for a pothole.
FRAMES = TypeAdapter(list[LabelledFrame])


def generate(photos: Sequence[LabelledFrame], pavement: np.ndarray, folder: Path, count: int) -> list[LabelledFrame]:
    """Write `count` pictures for each source, or read their labels back if they were written before.

    Some are made from parts of the `photos`, whose road masks are `pavement`, [photo, rows, rows].
    """
    if (labels := folder / "frames.json").exists():
        return FRAMES.validate_json(labels.read_bytes())
    folder.mkdir(parents=True, exist_ok=True)
    pictures = DataLoader(
        _Pictures(photos, pavement, folder, count), 16, num_workers=available_cores(), collate_fn=list
    )
    frames = list(chain.from_iterable(track(pictures, "Generating pictures")))
    with replacing(labels) as draft:
        draft.write_bytes(FRAMES.dump_json(frames))
    return frames


class _Pictures(Dataset[LabelledFrame]):
    """Each picture is seeded by its number, so the loader's processes can share the work."""

    def __init__(self, photos: Sequence[LabelledFrame], pavement: np.ndarray, folder: Path, count: int) -> None:
        self.photos, self.pavement, self.folder, self.count = photos, pavement, folder, count
        self.close = [index for index, photo in enumerate(photos) if photo.source in CLOSE_CAMERAS]
        self.handheld = [index for index, photo in enumerate(photos) if photo.source == POTHOLE_CAMERA]
        self.scenery = _scenery(np.random.default_rng(0), photos, pavement, count // 2)

    def __len__(self) -> int:
        return 2 * self.count

    def __getitem__(self, number: int) -> LabelledFrame:
        random = np.random.default_rng(number)
        source, picture, boxes, complete = ASPHALT, None, list[Box](), True
        if number >= self.count:
            source, picture = NO_ROAD, clutter(random, self.scenery)
        elif self.close and number % 3 == 0:
            index = int(random.choice(self.close))
            part, boxes = _part(random, self.photos[index], self.pavement[index], damaged=number % 2 == 0)
            picture = part and with_stones(random, part)
        elif self.handheld and number % 6 == 2:
            index = int(random.choice(self.handheld))
            if part := _part(random, self.photos[index], self.pavement[index], damaged=False)[0]:
                picture, boxes = with_cracks(random, part)
                complete = False  # The photo's own cracks were not labelled.
        if picture is None:
            picture, boxes = close_up(random, cracked=number % 2 == 0)
        picture.save(path := self.folder / f"{number}.jpg", quality=92)
        types = frozenset(box.type for box in boxes) - {DAMAGE}
        known = frozenset(SHIPPED_TYPES)
        return LabelledFrame(path, source, source, bool(boxes), types, known, tuple(boxes), complete=complete)


def _part(
    random: Generator, photo: LabelledFrame, pavement: np.ndarray, *, damaged: bool
) -> tuple[Image.Image | None, list[Box]]:
    """A small part of a photo, around a crack or on road without a box. None if there is no such part."""
    cracks = [box for box in photo.boxes or () if box.type.endswith("crack")]
    for _ in range(20):
        side = random.uniform(0.16, 0.36)
        x, y = random.uniform(0, 1 - side, 2)
        if damaged and cracks:
            box = cracks[random.integers(len(cracks))]
            centre = np.array([box.x0 + box.x1, box.y0 + box.y1]) / 2
            x, y = (centre - side * random.uniform(0.25, 0.75, 2)).clip(0, 1 - side)
        part = Region(x, y, x + side, y + side)
        moved = [Box(box.type, *((np.array(box[1:]) - (x, y, x, y)) / side).clip(0, 1)) for box in photo.boxes or ()]
        boxes = [box for box in moved if box.x1 > box.x0 and box.y1 > box.y0]
        if bool(boxes) == damaged and _within(pavement, part).min() > 0.5:
            return _crop(photo, part), boxes
    return None, []


def _scenery(random: Generator, photos: Sequence[LabelledFrame], pavement: np.ndarray, count: int) -> list[Image.Image]:
    """Up to `count` parts of photos that show no road, and are not plain sky."""
    parts = []
    for index in random.integers(len(photos), size=30 * count).tolist():
        side = random.uniform(0.15, 0.5)
        x, y = random.uniform(0, 1 - side, 2)
        if _within(pavement[index], part := Region(x, y, x + side, y + side)).max() < 0.15:
            parts.append((photos[index], part))
    return list(islice(filter(_has_detail, ordered_map(lambda each: _crop(*each), parts, available_cores())), count))


def _has_detail(picture: Image.Image) -> bool:
    return bool(np.abs(np.diff(np.asarray(picture.resize((32, 32)), float), axis=1)).mean() > 7)


def _within(mask: np.ndarray, part: Region) -> np.ndarray:
    x0, y0, x1, y1 = map(round, part.box((len(mask), len(mask))))
    return mask[y0 : y1 + 1, x0 : x1 + 1]


def _crop(photo: LabelledFrame, part: Region) -> Image.Image:
    image = decode(photo.path)
    return image.crop(part.box(image.size)).convert("RGB")
