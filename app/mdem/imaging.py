"""From any supported file to upright RGB pixels. Serving, surveys and training all read images here."""

import io
import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pi_heif
from PIL import (
    AvifImagePlugin,
    BmpImagePlugin,
    ExifTags,
    Image,
    JpegImagePlugin,
    PngImagePlugin,
    TiffImagePlugin,
    WebPImagePlugin,
)

from mdem.colour import DEEP_MODES, to_8_bit
from mdem.errors import ImageError
from mdem.settings import MAX_PIXELS, WHOLE, Region

Source = str | os.PathLike[str] | bytes | bytearray | memoryview | BinaryIO | Image.Image | np.ndarray
Size = tuple[int, int]

FORMATS = "JPEG, PNG, TIFF, WebP, HEIC, AVIF or BMP"
IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".tif", ".tiff", ".webp", ".heic", ".heif", ".avif", ".bmp"}
)

pi_heif.register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)
# Only these decoders ever see a file. They are called directly: `Image.open` has a pixel limit of its own, for the
# whole process, and cannot tell a damaged header from a file that is no image. An MPO is read as its first JPEG.
_DECODERS = (
    JpegImagePlugin.JpegImageFile,
    PngImagePlugin.PngImageFile,
    TiffImagePlugin.TiffImageFile,
    WebPImagePlugin.WebPImageFile,
    BmpImagePlugin.BmpImageFile,
    pi_heif.HeifImageFile,
    AvifImagePlugin.AvifImageFile,
)
_TO_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class Photo:
    """An image whose header has been read, and whose pixels have not. `open_photo` makes one."""

    def __init__(self, image: Image.Image, *, borrowed: bool) -> None:
        self._image = image
        self._borrowed = borrowed  # The caller's own PIL image, which must stay as it is.
        self.exif = _read_exif(image)
        # Pillow turns a TIFF upright itself.
        orientation = None if image.format == "TIFF" else self.exif.get(ExifTags.Base.Orientation)
        self._turn = _TO_UPRIGHT.get(orientation) if isinstance(orientation, int) else None
        self._sideways = orientation in (5, 6, 7, 8)
        self.size = self._swap(image.size)
        """The width and height of the upright photo."""

    def decode(self, at_least: Size | None = None) -> Image.Image:
        """The upright photo in RGB, shrunk by as much as is cheap while it stays `at_least` that size. Call once."""
        image = self._image
        width, height = self._swap(at_least or self.size)
        with _naming_damage(image.format):
            if not self._borrowed:
                image.draft(None, (width, height))  # A JPEG decodes several times faster at 1/2, 1/4 or 1/8 scale.
            image = to_8_bit(image)
            image.load()
        if (factor := min(image.width // width, image.height // height)) > 1:
            image = image.reduce(factor)
        if self._turn is not None:
            image = image.transpose(self._turn)
        if image.mode != "RGB" or (image is self._image and self._borrowed):
            image = image.convert("RGB")
        # With its orientation tag, the result would be turned a second time if it came back here.
        image.info, image._exif = {}, None
        return image

    def memory(self, at_least: Size | None = None) -> int:
        """About how many bytes `decode` takes at its peak."""
        image = self._image
        pixels = image.width * image.height
        if not isinstance(image, JpegImagePlugin.JpegImageFile):
            return pixels * (12 if image.format in ("WEBP", "HEIF", "AVIF") or image.mode in DEEP_MODES else 8)
        width, height = at_least or self.size
        spare = min(self.size[0] // width, self.size[1] // height)
        scale = next((scale for scale in (8, 4, 2) if spare >= scale), 1)
        coefficients = 2 * image.layers * pixels if image.info.get("progressive") else 0
        return coefficients + 8 * pixels // scale**2

    def _swap(self, size: Size) -> Size:
        return (size[1], size[0]) if self._sideways else size


@contextmanager
def open_photo(source: Source, max_pixels: int = MAX_PIXELS) -> Iterator[Photo]:
    """Read the header of a path, bytes or a binary file, or wrap a PIL image or an array. Raises `ImageError`."""
    with ExitStack() as stack:
        if isinstance(source, Image.Image):
            image = source
        elif isinstance(source, np.ndarray):
            image = _from_array(source)
        elif isinstance(source, str | os.PathLike):
            try:
                image = _read_header(stack.enter_context(Path(source).open("rb")))
            except OSError as error:
                raise ImageError("unreadable", f"The file cannot be opened: {error.strerror}.") from error
        else:
            content = rereadable(source)
            image = _read_header(io.BytesIO(content) if isinstance(content, bytes | bytearray | memoryview) else source)
        if image.width * image.height > max_pixels:
            raise ImageError(
                "too_many_pixels",
                f"The image has {image.width}×{image.height} pixels, and the limit is {max_pixels / 1e6:g} megapixels. "
                "Scale it down, or cut it into parts.",
            )
        yield Photo(image, borrowed=image is source)


def decode(source: Source, at_least: Size | None = None, max_pixels: int = MAX_PIXELS) -> Image.Image:
    """The upright photo in RGB: at full size, or shrunk by as much as is cheap while it stays `at_least` that size."""
    with open_photo(source, max_pixels) as photo:
        return photo.decode(at_least)


def upright_size(source: Source) -> Size:
    """The width and height as a viewer shows them, from the header alone."""
    with open_photo(source) as photo:
        return photo.size


def to_pixels(image: Image.Image, size: int, region: Region = WHOLE) -> np.ndarray:
    """A model's input, uint8 [size, size, 3]: the region of a decoded image, scaled to a square."""
    return np.asarray(image.resize((size, size), Image.Resampling.BILINEAR, region.box(image.size), reducing_gap=2))


def rereadable(source: Source) -> Source:
    """The source in a form that can be opened more than once, which a pipe or a socket cannot."""
    return source.read() if hasattr(source, "seekable") and not source.seekable() else source


def find_images(folder: Path) -> list[Path]:
    """The image files in a folder and below it, in natural order. Hidden ones, such as macOS's `._*`, are left out."""
    found = []
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".")]
        paths = (Path(parent, name) for name in names if not name.startswith("."))
        found += [path for path in paths if path.suffix.lower() in IMAGE_SUFFIXES]
    return sorted(found, key=natural_key)


def natural_key(path: Path) -> tuple[list[str | int], str]:
    """Sorts `IMG_9` before `img_10`."""
    parts = re.split(r"(\d+)", str(path).casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], str(path)


def _read_header(file: BinaryIO) -> Image.Image:
    file.seek(0)
    prefix = file.read(16)
    if not prefix:
        raise ImageError("empty", "The file is empty.")
    for decoder in _DECODERS:
        _, accepts = Image.OPEN[str(decoder.format)]
        if accepts and accepts(prefix) is True:
            file.seek(0)
            with _naming_damage(decoder.format):
                image = decoder(file)
            image.decodermaxblock = 1 << 20  # Each block takes the GIL back, which is slow when threads contend.
            return image
    raise ImageError("not_an_image", f"The file is not an image in a supported format. Use {FORMATS}.")


def _from_array(array: np.ndarray) -> Image.Image:
    grey = array.ndim == 2 and array.dtype in (np.uint8, np.uint16)
    if not (grey or (array.ndim == 3 and array.shape[2] in (3, 4) and array.dtype == np.uint8)):
        raise ImageError(
            "not_an_image", f"An array must be uint8 [height, width, 3] in RGB, not {array.dtype} {list(array.shape)}."
        )
    return Image.fromarray(array)


def _read_exif(image: Image.Image) -> Image.Exif:
    try:
        # The PNG plugin's own method decodes all the pixels, in case the tags come after them.
        exif = Image.Image.getexif(image)
        exif.get(ExifTags.Base.Orientation)  # Tags are parsed on first use.
    except Exception:  # Broken tags raise all kinds of errors, and the picture is as good as ever.
        return Image.Exif()
    return exif


@contextmanager
def _naming_damage(kind: str | None) -> Iterator[None]:
    try:
        yield
    except (ImageError, MemoryError):
        raise
    except Exception as error:  # Decoders have no common error type.
        raise ImageError(
            "corrupt", f"The {kind or 'image'} file is cut off or damaged ({error}). Copy or send it again."
        ) from error
