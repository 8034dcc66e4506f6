"""The files that the benchmarks send."""

import io
import itertools
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageChops

from mdem.imaging import reading
from mdem.imaging.finding import find_files

ROADS = Path(__file__).resolve().parents[2] / "shared/data/roads"
INPUTS = {
    "512²": ((512, 512), "jpeg"),
    "1080p": ((1920, 1080), "jpeg"),
    "12 MP": ((4000, 3000), "jpeg"),
    "12 MP enlarged": ((4000, 3000), "jpeg"),
    "1080p PNG": ((1920, 1080), "png"),
}
VARIANTS = 4


def make_files(name: str, folder: Path) -> list[bytes]:
    """Frames side by side at their own scale, or one frame enlarged, which makes a smoother and lighter file."""
    size, format = INPUTS[name]
    frames = _real_frames(folder) if folder.is_dir() else _generated_frames()
    files = []
    for _ in range(VARIANTS):
        photo = next(frames).resize(size) if name.endswith("enlarged") else _mosaic(frames, size)
        if name == "12 MP":  # So many frames side by side no longer look like a road, and would be refused.
            photo = _with_detail(next(frames), photo)
        file = io.BytesIO()
        photo.save(file, format, quality=90)
        files.append(file.getvalue())
    return files


def describe(folder: Path) -> str:
    """Where the photos come from, for the head of a table."""
    return "photos made from real road frames" if folder.is_dir() else f"generated photos, as {folder} is missing"


def _mosaic(frames: Iterator[Image.Image], size: tuple[int, int]) -> Image.Image:
    photo = Image.new("RGB", size)
    for corner in itertools.product(range(0, size[0], 384), range(0, size[1], 384)):
        photo.paste(next(frames), corner)
    return photo


def _with_detail(frame: Image.Image, mosaic: Image.Image) -> Image.Image:
    """The frame enlarged, under the mosaic's fine detail, which is what makes a file heavy."""
    detail = ImageChops.subtract(mosaic, mosaic.reduce(8).resize(mosaic.size, Image.Resampling.BILINEAR), offset=128)
    return ImageChops.add(frame.resize(mosaic.size, Image.Resampling.BILINEAR), detail, offset=-128)


def _real_frames(folder: Path) -> Iterator[Image.Image]:
    paths = find_files([folder]).images
    return (reading.decode(paths[index]) for index in itertools.cycle(np.random.default_rng(0).permutation(len(paths))))


def _generated_frames() -> Iterator[Image.Image]:
    """Grey blotches and grain, which compress about as well as real asphalt."""
    random = np.random.default_rng(0)
    while True:
        blotches = Image.fromarray(random.integers(110, 130, (12, 12), np.uint8)).resize((384, 384))
        yield Image.fromarray((np.asarray(blotches) + random.normal(0, 5, (384, 384))).astype(np.uint8)).convert("RGB")
