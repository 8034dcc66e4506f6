"""From any pixel format to 8-bit RGB."""

import io

import numpy as np
from PIL import Image, ImageCms

DEEP_MODES = ("I;16", "I;16B", "I;16L", "I;16N", "I", "F")


def to_8_bit(image: Image.Image) -> Image.Image:
    """The image in mode `L` or `RGB`. Grey stays grey, so that it is scaled down at a third of the cost."""
    if image.mode in DEEP_MODES:
        samples = np.asarray(image)
        white = next((2**bits - 1 for bits in (8, 10, 12) if samples.max() < 2**bits), 65535)
        return Image.fromarray((samples.clip(0, white) * np.float32(255 / white) + 0.5).astype(np.uint8))
    if image.mode == "CMYK" and (profile := image.info.get("icc_profile")):
        return ImageCms.profileToProfile(image, io.BytesIO(profile), ImageCms.createProfile("sRGB"), outputMode="RGB")
    return image if image.mode in ("L", "RGB") else image.convert("RGB")
