"""Draws a heatmap over its photo."""

import io
from typing import Literal

import numpy as np
from PIL import Image

from mdem import imaging
from mdem.resizing import resize
from mdem.settings import MAX_PIXELS

MAX_SIDE = 2048

# Heat, then red, green, blue and opacity. Low heat is clear, so that sound road does not glow.
_RAMP = np.array(
    [
        (0.1, 255, 230, 60, 0),
        (0.4, 255, 190, 20, 80),
        (0.7, 255, 100, 0, 125),
        (1.0, 235, 0, 30, 150),
    ]
)
_PALETTE = np.stack([np.interp(np.linspace(0, 1, 256), _RAMP[:, 0], band) for band in _RAMP.T[1:]], 1).astype(np.uint8)
_VISIBLE = _PALETTE[:, 3].tolist()
_BAND = 128


def render(
    source: imaging.Source, grid: np.ndarray, max_side: int = MAX_SIDE, max_pixels: int = MAX_PIXELS
) -> Image.Image:
    """The upright photo, no longer than `max_side`, under a heatmap [rows, cols] that spans it."""
    with imaging.open_photo(source, max_pixels) as photo:
        size = fitted(photo.size, max_side)
        image = photo.decode(size)
    if image.size != size:
        image = resize(image, size)
    heat = Image.fromarray((np.asarray(grid).clip(0, 1) * 255).astype(np.uint8))
    # Bicubic, for round contours, while the map is still small.
    heat = resize(heat.resize((4 * heat.width, 4 * heat.height), Image.Resampling.BICUBIC), size)
    for top in range(0, heat.height, _BAND):
        _tint(image, heat, top)
    return image


def _tint(image: Image.Image, heat: Image.Image, top: int) -> None:
    """Blend one band of rows. Most of a road is cold, and is skipped."""
    band = heat.crop((0, top, heat.width, min(top + _BAND, heat.height)))
    if box := band.point(_VISIBLE).getbbox():
        band = band.crop(box)
        band.putpalette(_PALETTE.tobytes(), "RGBA")
        colours = band.convert("RGBA")
        image.paste(colours, (box[0], top + box[1]), colours)


def fitted(size: imaging.Size, max_side: int = MAX_SIDE) -> imaging.Size:
    """The size of a photo's overlay."""
    scale = min(1, max_side / max(size))
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


def encode(image: Image.Image, format: Literal["jpeg", "png"] = "jpeg") -> bytes:
    """An overlay as a file's bytes, with none of the photo's metadata."""
    file = io.BytesIO()
    # PNG's default compression takes several times as long, for a file that is a tenth smaller.
    image.save(file, format, quality=85, compress_level=1)
    return file.getvalue()
