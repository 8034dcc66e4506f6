"""The pictures that a survey writes for sharing: blurred but for the pavement, outlined, and without metadata."""

import hashlib
import io
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from mdem import overlay
from mdem.errors import ImageError
from mdem.imaging import resize
from mdem.parallel import available_cores, ordered_map
from mdem.region import WHOLE, Region
from mdem.survey.outputs.defects import ListedDefect
from mdem.survey.pictures import Picture, is_unchanged, read_pictures
from mdem.survey.records import Frame, Survey
from mdem.survey.store import Grids, Store

FOLDER = "defects"
PATTERN = f"*-{'[0-9a-f]' * 12}.jpg"  # of the names that `photo_path` gives
SIDE = 960  # pixels on the longer side, at most
BLURRED_SIDE = 32  # What is not pavement keeps this many pixels of detail: too few for a number plate or a face.
SHARP_FROM = (0.55, 0.8)  # the probabilities of pavement between which the blur fades out
OUTLINE = (255, 214, 0)
HEAT = (255, 60, 0)


class Shot(NamedTuple):
    """A picture to make: a frame, and the boxes to outline in it."""

    frame: Frame
    boxes: list[Region]


def can_show(survey: Survey, frame: Frame) -> bool:
    """Whether the survey's options allow a picture of this frame. Blurring needs to know where the pavement is."""
    return survey.photos and (not survey.blur or (frame.verdict is not None and frame.verdict.pavement is not None))


def photo_path(survey: Survey, defect: ListedDefect) -> str:
    """From the survey's folder. The name stands for the content, so an old link never leads to another defect."""
    settings = survey.settings
    parts = (
        defect.finding.frame.key,
        *defect.sighting.box,
        survey.blur,
        settings.model,
        *settings.region,
        settings.tiles,
    )
    return f"{FOLDER}/{defect.type}-{hashlib.blake2b(repr(parts).encode(), digest_size=6).hexdigest()}.jpg"


def make_photos(store: Store, survey: Survey, shots: Iterable[Shot]) -> Iterator[tuple[int, bytes]]:
    """The index and the JPEG of each shot that may be shown and whose file is still there, in any order."""
    wanted: dict[tuple[str, float], list[tuple[int, Shot]]] = defaultdict(list)
    for index, shot in enumerate(shots):
        if can_show(survey, shot.frame) and is_unchanged(shot.frame, survey.root):
            wanted[shot.frame.file, shot.frame.seconds or 0].append((index, shot))

    def make(job: tuple[Frame, Picture | ImageError]) -> list[tuple[int, bytes]]:
        frame, picture = job
        grids = store.grids(survey.settings, frame)
        if isinstance(picture, ImageError) or (survey.blur and grids.pavement is None):
            return []
        try:
            image = overlay.render(picture, np.zeros((1, 1)), SIDE)
        except ImageError:
            return []
        if survey.blur and grids.pavement is not None:
            image = blur_around(image, grids.pavement)
        same = wanted[frame.file, frame.seconds or 0]
        return [(index, _jpeg(_outlined(image, _boxes(shot, grids)))) for index, shot in same]

    frames = (wanted[key][0][1].frame for key in sorted(wanted))
    for photos in ordered_map(make, read_pictures(frames, survey.root), min(available_cores(), 8)):
        yield from photos


def blur_around(image: Image.Image, pavement: np.ndarray) -> Image.Image:
    """A copy that is sharp only on the pavement, given as [rows, cols] probabilities that span the image."""
    small = image.reduce(max(max(image.size) // BLURRED_SIDE, 1))
    small = small.resize((4 * small.width, 4 * small.height), Image.Resampling.BILINEAR)
    blurred = resize(small.filter(ImageFilter.GaussianBlur(2)), image.size)
    mask = resize(Image.fromarray((pavement * 255).astype(np.uint8)), image.size)
    blurred.paste(image, mask=mask.point(np.interp(np.linspace(0, 1, 256), SHARP_FROM, (0, 255)).astype(int).tolist()))
    return blurred


def heat_layer(heatmap: np.ndarray) -> bytes:
    """A heatmap as a small PNG that is clear where it is cold, to lay over its photo."""
    layer = Image.new("RGBA", heatmap.shape[::-1], HEAT)
    layer.putalpha(Image.fromarray(np.interp(heatmap, (0.1, 1), (0, 170)).astype(np.uint8)))
    return overlay.encode(layer, "png")


def _boxes(shot: Shot, grids: Grids) -> list[Region]:
    """Damage that has no box of its own gets one around the hot part of the heatmap, if the model saw any."""
    boxes, verdict, heatmap = [box for box in shot.boxes if box != WHOLE], shot.frame.verdict, grids.heatmap
    if boxes or heatmap is None or not (verdict and verdict.types and heatmap.any()):
        return boxes
    rows, columns = np.nonzero(heatmap > heatmap.max() / 2)
    height, width = heatmap.shape
    return [Region(columns.min() / width, rows.min() / height, (columns.max() + 1) / width, (rows.max() + 1) / height)]


def _outlined(image: Image.Image, boxes: list[Region]) -> Image.Image:
    image = image.copy()
    draw = ImageDraw.Draw(image)
    for box in boxes:
        x0, y0, x1, y1 = box.box(image.size)
        around = max(x0 - 6, 0), max(y0 - 6, 0), min(x1 + 6, image.width - 1), min(y1 + 6, image.height - 1)
        draw.rounded_rectangle(around, radius=4, outline=OUTLINE, width=2)
    return image


def _jpeg(image: Image.Image) -> bytes:
    image.info = {}  # Pillow would copy a comment.
    image.save(file := io.BytesIO(), "jpeg", quality=75)
    return file.getvalue()
