"""Pictures with no road in them: overlapping shaded shapes, as in rooms and still lifes, and pages and patterns."""

import string
from collections.abc import Sequence
from colorsys import hsv_to_rgb

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageDraw, ImageFilter, ImageFont

from mdem_train.recipes.generated.shapes import log_uniform, noise, scatter_polygons

SIDE = 384


def clutter(random: Generator, scenery: Sequence[Image.Image]) -> Image.Image:
    """`scenery` are parts of photos that show no road. They fill some of the shapes."""
    picture = _material(random, scenery)
    for _ in range(random.choice([0, 1, 2, 4, 6])):
        radii = log_uniform(random, 15, 140) * np.exp(random.normal(0, 0.5, random.integers(1, 6)))
        shapes, _ = scatter_polygons(random, radii, SIDE, corners=int(random.choice([4, 4, 6, 24])))
        mask = Image.fromarray(shapes > 0).convert("L")
        shadow = mask.filter(ImageFilter.BoxBlur(random.uniform(3, 20))).point(lambda value: value // 2)
        x, y = random.integers(-10, 10, 2).tolist()
        picture.paste(0, (x, y), shadow)
        picture.paste(_material(random, scenery), mask=mask.filter(ImageFilter.BoxBlur(log_uniform(random, 0.5, 4))))
    return picture.filter(ImageFilter.GaussianBlur(log_uniform(random, 0.2, 1.5)))


def _material(random: Generator, scenery: Sequence[Image.Image]) -> Image.Image:
    if scenery and random.random() < 0.4:
        photo = scenery[int(random.integers(len(scenery)))].resize((SIDE, SIDE), Image.Resampling.BICUBIC)
        photo = photo.rotate(90 * int(random.choice([0, 0, 0, 1, 2, 3])))
        return Image.fromarray(np.asarray(photo)[:, :, random.permutation(3)]) if random.random() < 0.4 else photo
    if random.random() < 0.15:
        return _greenery(random)
    pattern = [_plain, _plain, _fibres, _fibres, _checks, _stripes, _text, _leaves][random.integers(8)](random)
    first, second = _colour(random), _colour(random)
    if random.random() < 0.25:
        first, second = random.permutation([np.full(3, random.uniform(0.8, 1)), np.full(3, random.uniform(0, 0.2))])
    shading = np.exp(random.uniform(0, 0.35) * noise(random, SIDE, log_uniform(random, 50, 400)))
    colours = (first + pattern[:, :, None] * (second - first)) * shading[:, :, None]
    return Image.fromarray((255 * colours.clip(0, 1)).astype(np.uint8))


def _greenery(random: Generator) -> Image.Image:
    """Grass, foliage or water: as grainy as a road, and of another colour."""
    stretch, roughness = log_uniform(random, 0.25, 4), random.uniform(-0.2, 0.5)
    grain = np.sum([size**roughness * noise(random, SIDE, size, size * stretch) for size in (3, 8, 20, 60)], axis=0)
    hue, saturation = random.uniform(0.17, 0.6), random.uniform(0.35, 0.9)
    colour = np.array(hsv_to_rgb(hue, saturation, random.uniform(0.25, 0.7)))
    colours = colour * np.exp(random.uniform(0.1, 0.5) * grain / grain.std())[:, :, None]
    return Image.fromarray((255 * colours.clip(0, 1)).astype(np.uint8))


def _colour(random: Generator) -> np.ndarray:
    """Any colour, or one of the warm ones of skin, wood, fur and food."""
    if random.random() < 0.5:
        return random.random(3)
    warmth = random.uniform(0.2, 0.7)
    return random.uniform(0.25, 1) * np.array([1, 1 - warmth * random.uniform(0.45, 0.85), 1 - warmth])


def _axes(random: Generator) -> tuple[np.ndarray, np.ndarray]:
    """Each pixel's place on a pattern, in periods, perhaps turned and bent."""
    y, x = np.mgrid[:SIDE, :SIDE].astype(np.float32)
    turn, period = random.choice([0, random.uniform(0, np.pi)]), log_uniform(random, 8, 130)
    bend = random.choice([0, 0, 8]) * noise(random, SIDE, 90)
    return (x * np.cos(turn) + y * np.sin(turn) + bend) / period, (y * np.cos(turn) - x * np.sin(turn)) / period


def _plain(random: Generator) -> np.ndarray:
    return 0.3 + random.uniform(0, 0.3) * noise(random, SIDE, log_uniform(random, 30, 300))


def _fibres(random: Generator) -> np.ndarray:
    fibres = noise(random, SIDE, log_uniform(random, 1.5, 8), log_uniform(random, 15, 200))
    rows, columns = np.indices((SIDE, SIDE))
    columns = columns + random.uniform(0, 25) * noise(random, SIDE, 110) + random.normal(0, 0.5) * rows
    return 0.5 + random.uniform(0.1, 0.35) * np.rot90(fibres[rows, columns.astype(int) % SIDE], int(random.integers(2)))


def _checks(random: Generator) -> np.ndarray:
    across, down = _axes(random)
    return ((across % 1 < 0.5) ^ (down % 1 < 0.5)).astype(np.float32)


def _stripes(random: Generator) -> np.ndarray:
    across, down = _axes(random)
    return ((across % 1 < random.uniform(0.1, 0.5)) | (down % 1 < random.choice([0, 0.1]))).astype(np.float32)


def _text(random: Generator) -> np.ndarray:
    page, size = Image.new("L", (SIDE, SIDE)), log_uniform(random, 9, 50)
    letters = list(string.ascii_lowercase + string.digits + " " * 8)
    lines = ["".join(random.choice(letters, int(random.uniform(1, 2) * SIDE / size))) for _ in range(int(SIDE / size))]
    ImageDraw.Draw(page).multiline_text((10, 10), "\n".join(lines), 255, ImageFont.load_default(size))
    return np.asarray(page, np.float32) / 255


def _leaves(random: Generator) -> np.ndarray:
    radii = np.sort(10 / random.uniform(0.06, 1, 120))[::-1]
    return random.random(len(radii) + 1)[scatter_polygons(random, radii, SIDE, int(random.choice([4, 16])))[0]]
