"""Writes photos as cameras and editors do."""

import io
import struct
import zlib

import numpy as np
from PIL import ExifTags, Image

from tests.toy_model import road

# How a camera stores an upright scene under each EXIF orientation.
STORED = {
    1: lambda a: a,
    2: np.fliplr,
    3: lambda a: np.rot90(a, 2),
    4: np.flipud,
    5: lambda a: a.swapaxes(0, 1),
    6: np.rot90,
    7: lambda a: np.rot90(a, 2).swapaxes(0, 1),
    8: lambda a: np.rot90(a, -1),
}
POTHOLE = (0.625, 0.125, 0.875, 0.375)


def scene(size=(256, 192)):
    """No turn or flip maps it onto itself."""
    return road(size, pothole=POTHOLE, crack=(0.125, 0.5, 0.25, 0.875))


def saved(image, format, **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def oriented(image, orientation, format, **options):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    return saved(Image.fromarray(STORED[orientation](np.asarray(image))), format, exif=exif.tobytes(), **options)


def png_chunk(kind, data):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def deep_png(samples, significant_bits=None):
    """16-bit grey or RGB. Pillow writes only the first."""
    height, width = samples.shape[:2]
    colour = samples.ndim == 3
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in samples)
    chunks = [png_chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 16, 2 * colour, 0, 0, 0))]
    if significant_bits:
        chunks.append(png_chunk(b"sBIT", bytes([significant_bits] * (3 if colour else 1))))
    return b"\x89PNG\r\n\x1a\n" + b"".join([*chunks, png_chunk(b"IDAT", zlib.compress(rows)), png_chunk(b"IEND", b"")])


def deep_tiff(samples, order="<", deflate=False, tags=None, data=None):
    """16-bit grey or RGB, in one strip."""
    height, width = samples.shape[:2]
    bands = 3 if samples.ndim == 3 else 1
    data = data or samples.astype(f"{order}u2").tobytes()
    data = zlib.compress(data) if deflate else data
    entries = {256: width, 257: height, 258: 16, 259: 8 if deflate else 1, 262: 2 if bands == 3 else 1}
    entries |= {273: 8, 277: bands, 278: height, 279: len(data)} | (tags or {})
    directory = b"".join(
        struct.pack(f"{order}HHII", tag, 4, 1, value)
        if value > 65535
        else struct.pack(f"{order}HHIHH", tag, 3, 1, value, 0)
        for tag, value in sorted(entries.items())
    )
    header = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HI", 42, 8 + len(data))
    return header + data + struct.pack(f"{order}H", len(entries)) + directory + bytes(4)
