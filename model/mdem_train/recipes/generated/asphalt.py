"""Close-ups of asphalt in which single stones show, sound and cracked."""

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageDraw, ImageFilter
from scipy import ndimage
from scipy.spatial import KDTree

from mdem.metadata import DAMAGE
from mdem_train.data import Box
from mdem_train.recipes.generated.shapes import log_uniform, noise, scatter_polygons

SIDE = 320


def close_up(random: Generator, *, cracked: bool) -> tuple[Image.Image, list[Box]]:
    """Stones in a binder, lit from one side, and the boxes of its cracks."""
    radius = log_uniform(random, 2.2, 17)  # Of the stones.
    gap, boxes = np.zeros((SIDE, SIDE), np.float32), list[Box]()
    if cracked:
        gap, boxes = (_mesh if radius < 7 and random.random() < 0.45 else _cracks)(random, radius)
    return _photograph(random, _surface(random, gap, radius)), boxes


def with_stones(random: Generator, photo: Image.Image) -> Image.Image:
    """Give a much enlarged part of a road photo the stones that a closer camera would have seen."""
    stones = _surface(random, np.zeros((SIDE, SIDE), np.float32), log_uniform(random, 3.5, 17))
    road = np.asarray(photo.convert("RGB").resize((SIDE, SIDE), Image.Resampling.BICUBIC), np.float32) / 255
    mean = road.mean((0, 1))
    road = (mean + (road - mean) * random.uniform(1, 1.7)).clip(0)
    return _photograph(random, road * (stones / stones.mean((0, 1))) ** random.uniform(0.4, 0.9))


def with_cracks(random: Generator, photo: Image.Image) -> tuple[Image.Image, list[Box]]:
    """Crack a part of a road photo, so that a crack is not known only in generated asphalt."""
    radius = log_uniform(random, 2.2, 10)
    gap, boxes = _cracks(random, radius)
    cracked = _surface(random, gap, radius)
    road = np.asarray(photo.convert("RGB").resize((SIDE, SIDE), Image.Resampling.BICUBIC), np.float32) / 255
    near = (2 * ndimage.gaussian_filter(gap, 3)).clip(random.uniform(0, 0.5), 1)[:, :, None]
    return _photograph(random, road * (cracked / cracked.mean((0, 1))) ** near), boxes


def _surface(random: Generator, gap: np.ndarray, radius: float) -> np.ndarray:
    """[SIDE, SIDE, 3], from 0 to about 1. `gap` is 1 where the surface has split."""
    count = int(log_uniform(random, 0.35, 3) * SIDE**2 / radius**2 / 1.2)
    radii = radius * np.exp(random.normal(-0.55, random.uniform(0.3, 0.6), count)).clip(max=2.2)
    stone, centres = scatter_polygons(random, radii[np.argsort(radii * random.uniform(0.3, 1, count))], SIDE)
    is_stone = stone > 0

    # The sides of a crack follow the stones, and some stones lie in it.
    x, y = centres.astype(int).clip(0, SIDE - 1).T
    lost = (gap[y, x] * (random.random(count + 1) < random.uniform(0.5, 1)))[stone]
    gap = np.where(is_stone, np.maximum(lost * ndimage.maximum_filter(gap, 9), gap * random.uniform(0.5, 1)), gap)
    grit = (noise(random, SIDE, random.uniform(3, 8)) * 2 + random.uniform(-4, 0.2)).clip(0, 1)
    gap = gap * (1 - grit) * random.uniform(0.7, 1) * (1 + 0.3 * noise(random, SIDE, 40)).clip(0.2, 1)

    worn = random.random()  # How much of the binder between the stones is gone.
    inner = is_stone & (ndimage.maximum_filter(stone, 2) == ndimage.minimum_filter(stone, 2))
    height = ndimage.gaussian_filter((inner * random.uniform(0.4, 1, count + 1)[stone]).astype(np.float32), 1.1)
    height = (0.15 + worn) * height * (1 - gap) - random.uniform(0.3, 1.5) * ndimage.gaussian_filter(gap, 1.2)
    down, across = np.gradient(height + 0.04 * noise(random, SIDE, 2))
    sun = random.normal(0, 1, 2) * log_uniform(random, 0.3, 2.2)
    hollow = (ndimage.gaussian_filter(height, radius / 2) - height).clip(0)
    light = np.exp(sun[0] * across + sun[1] * down - random.uniform(0.5, 3) * hollow - random.uniform(0.3, 1.4) * gap)
    if random.random() < 0.45:
        light *= _sunlight(random, (height - gap) * radius * 0.6)

    tones = random.normal(random.uniform(-0.15, 0.4), log_uniform(random, 0.07, 0.35), (count + 1, 1))
    tones += (random.random((count + 1, 1)) < random.uniform(0, 0.1)) * random.uniform(-0.9, 0.7)
    tones = tones + random.normal(0, random.uniform(0.01, 0.07), (count + 1, 1)) * np.array([1, 0.2, -1])
    tones[0] = 0
    grain = random.uniform(0.04, 0.2) * noise(random, SIDE, random.uniform(1, 2.5)) * np.where(is_stone, 0.6, 1.3)
    stains = random.uniform(0, 0.09) * noise(random, SIDE, log_uniform(random, 30, 200))
    colour = np.exp(tones.astype(np.float32))[stone]
    if random.random() < 0.2:
        colour = _painted(random, colour)
    colour = colour * (np.exp(grain + stains) * light.clip(max=1.6))[:, :, None]
    cast = np.exp(random.normal(0, 0.05) * np.array([1, 0.1, -1]))
    return colour / colour.mean() * cast * random.uniform(0.35, 0.62)


def _sunlight(random: Generator, height: np.ndarray) -> np.ndarray:
    """The light under a low sun, with hard shadows, on a surface whose `height` is in pixels."""
    height = height + random.uniform(0.2, 0.9) * noise(random, SIDE, random.uniform(4, 9))
    azimuth, slope = random.uniform(0, 2 * np.pi), random.uniform(0.1, 0.6)
    steps = np.array([1, 2, 3, 5, 7, 10, 14, 19, 25])
    shifts = np.outer(steps, [np.sin(azimuth), np.cos(azimuth)]).round().astype(int)
    rolled = (np.roll(height, shift, (0, 1)) for shift in shifts.tolist())
    horizon = np.max([each - slope * n for each, n in zip(rolled, steps, strict=True)], 0)
    return 1 - random.uniform(0.55, 0.9) * (2 * (horizon - height)).clip(0, 1)


def _painted(random: Generator, colour: np.ndarray) -> np.ndarray:
    """Add a white or yellow line, from new to nearly worn away."""
    y, x = np.indices((SIDE, SIDE)) - random.uniform(0.2, 0.8, (2, 1, 1)) * SIDE
    heading = random.choice([0, np.pi / 2]) + random.normal(0, 0.3)
    line = np.abs(x * np.cos(heading) + y * np.sin(heading)) < log_uniform(random, 5, 45)
    wear = noise(random, SIDE, random.uniform(3, 9)) + noise(random, SIDE, random.uniform(20, 60))
    left = (line * (2 * wear + random.uniform(-1, 6)).clip(0, 1))[:, :, None]
    paint = random.uniform(1.6, 2.4) * np.array([1, 1, 1] if random.random() < 0.7 else [1.1, 0.9, 0.35])
    return colour + left * (paint * colour.mean() - colour)


def _mesh(random: Generator, radius: float) -> tuple[np.ndarray, list[Box]]:
    """Alligator cracking: the borders between pieces that are each many stones wide."""
    piece = radius * log_uniform(random, 9, 16)
    places = np.indices((SIDE, SIDE))[::-1].transpose(1, 2, 0)
    bent = places + np.dstack([piece / 20 * noise(random, SIDE, piece / 4) for _ in range(2)])
    distances, _ = KDTree(random.uniform(0, SIDE, (int((SIDE / piece) ** 2) + 4, 2))).query(bent, k=2)
    width = radius * random.uniform(0.8, 2.2) * np.exp(0.35 * noise(random, SIDE, piece))
    borders = (width - (distances[:, :, 1] - distances[:, :, 0])).clip(0, 1)
    centre, reach = random.uniform(0.3, 0.7, 2) * SIDE, (random.uniform(0.2, 0.6, 2) * SIDE).clip(1.5 * piece)
    patch = (4 * (1.1 - (((places - centre) / reach) ** 4).sum(2))).clip(0, 1)
    corners = (np.concatenate([centre - reach, centre + reach]) / SIDE).clip(0, 1)
    return (borders * patch).astype(np.float32), [Box("alligator_crack", *corners.tolist())]


def _cracks(random: Generator, radius: float) -> tuple[np.ndarray, list[Box]]:
    canvas, boxes = Image.new("L", (SIDE, SIDE)), []
    pen, width = ImageDraw.Draw(canvas), log_uniform(random, min(1.3 * radius, 6), min(7 * radius, 38))
    for _ in range(random.choice([1, 2], p=[0.8, 0.2])):
        heading = random.choice([0, np.pi / 2]) + random.normal(0, 0.35)
        steps = int(random.uniform(22, 70))
        turns = heading + ndimage.gaussian_filter1d(random.normal(0, 1.2, steps), 2) + random.normal(0, 0.4, steps)
        path = np.stack([np.cos(turns), np.sin(turns)], axis=1).cumsum(0) * 8
        path += random.uniform(0.15, 0.85, 2) * SIDE - path[steps // 2]
        widths = width * np.exp(ndimage.gaussian_filter1d(random.normal(0, 1, steps), 1.5))
        for start, end, thickness in zip(path, path[1:], widths, strict=False):
            pen.line([*start, *end], 255, round(thickness))
        seen = path[((path >= 0) & (path <= SIDE)).all(1)]
        low, high = ((seen.min(0) - width) / SIDE).clip(0, 1), ((seen.max(0) + width) / SIDE).clip(0, 1)
        wide, tall = high - low
        kind = "transverse_crack" if wide > 1.4 * tall else "longitudinal_crack" if tall > 1.4 * wide else DAMAGE
        boxes.append(Box(kind, *low.tolist(), *high.tolist()))
    ragged = ndimage.gaussian_filter(np.asarray(canvas, np.float32) / 255, 1.5) * (1 + 0.35 * noise(random, SIDE, 5))
    return (ragged * 3 - 0.8).clip(0, 1), boxes


def _photograph(random: Generator, colours: np.ndarray) -> Image.Image:
    image = Image.fromarray((255 * colours.clip(0, 1)).astype(np.uint8))
    image = image.filter(ImageFilter.GaussianBlur(log_uniform(random, 0.4, 1.8)))
    return image.filter(ImageFilter.UnsharpMask(2, int(random.uniform(0, 110)), 0))
