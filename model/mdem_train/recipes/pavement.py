"""Model-labelled road masks: a linear probe on DINOv2's features, fitted to the few published masks and the boxes."""

from collections.abc import Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
from PIL import Image
from rich.progress import track
from sklearn.linear_model import LogisticRegression
from torch.nn import functional as F

from mdem.atomic import replacing
from mdem.imaging import decode, to_pixels
from mdem.parallel import available_cores, ordered_map
from mdem_train.data import LabelledFrame
from mdem_train.training.run import make_accelerator

DINOV2 = "vit_base_patch14_reg4_dinov2.lvd142m"
SIZE, ROWS, CHANNELS = 252, 18, 768
BATCH = 32
POINTS = 6000  # Of each source and each class, for the probe.
UNKNOWN = 255  # In a published mask, where 0 is no road and other values are kinds of surface.
# For cameras that look through a windscreen, the share of the frame's height that is always above the horizon.
ABOVE_HORIZON = {"czech": 0.5, "india": 0.4, "japan": 0.25}


@torch.no_grad()
def write_features(frames: Sequence[LabelledFrame], path: Path) -> None:
    """Write DINOv2's features as a float16 .npy file of [frame, ROWS, ROWS, CHANNELS]."""
    accelerator = make_accelerator("auto")
    precision = torch.bfloat16 if accelerator.mixed_precision == "bf16" else torch.float32
    network: Any = timm.create_model(DINOV2, pretrained=True, img_size=SIZE).eval().to(accelerator.device, precision)
    mean, deviation = 255 * torch.tensor([network.pretrained_cfg[key] for key in ("mean", "std")]).to(
        accelerator.device
    )
    pictures = ordered_map(lambda frame: to_pixels(decode(frame.path, (SIZE, SIZE)), SIZE), frames, available_cores())
    with replacing(path) as draft:
        features = np.lib.format.open_memmap(draft, "w+", np.float16, (len(frames), ROWS, ROWS, CHANNELS))
        for first in track(range(0, len(frames), BATCH), "Running DINOv2"):
            pixels = torch.tensor(np.array(list(islice(pictures, BATCH))), device=accelerator.device)
            batch = ((pixels - mean) / deviation).permute(0, 3, 1, 2).to(precision)
            tokens = network.forward_features(batch)[:, network.num_prefix_tokens :]
            features[first : first + BATCH] = tokens.unflatten(1, (ROWS, ROWS)).half().cpu().numpy()


def label_pavement(frames: Sequence[LabelledFrame], features: np.ndarray, surfaces: Path, rows: int) -> np.ndarray:
    """The probability that each point is road, [frame, rows, rows]. Published masks in `surfaces` take precedence."""
    known = np.array(list(ordered_map(partial(_known_points, surfaces=surfaces), frames, available_cores())))
    sources, random = np.array([frame.source for frame in frames]), np.random.default_rng(0)
    chosen = [
        random.permutation(np.argwhere((known == is_road) & (sources == source)[:, None, None]))[:POINTS]
        for source in np.unique(sources)
        for is_road in (0, 1)
    ]
    points = tuple(np.concatenate(chosen).T)
    probe = LogisticRegression(alpha=333, max_iter=200).fit(features[points].astype(np.float32), known[points])

    weights = torch.tensor(probe.coef_[0]).float()

    def label(index: int) -> np.ndarray:
        logits = torch.tensor(features[index]).float() @ weights + float(probe.intercept_[0])
        labelled = F.interpolate(logits[None, None], rows, mode="bilinear")[0, 0].sigmoid().numpy()
        published = published_mask(frames[index], surfaces, rows)
        return labelled if published is None else np.where(np.isnan(published), labelled, published)

    return np.array(list(ordered_map(label, range(len(frames)), available_cores())), np.float16)


def published_mask(frame: LabelledFrame, surfaces: Path, rows: int) -> np.ndarray | None:
    """The share of each point that is road, [rows, rows], with NaN where the mask does not say."""
    path = surfaces / frame.source / f"{frame.path.stem}.png"
    if not path.exists():
        return None
    with Image.open(path) as image:
        codes = torch.tensor(np.asarray(image.resize((4 * rows, 4 * rows), Image.Resampling.NEAREST)))
    return F.avg_pool2d(torch.where(codes == UNKNOWN, torch.nan, (codes > 0).float())[None], 4)[0].numpy()


def _known_points(frame: LabelledFrame, surfaces: Path) -> np.ndarray:
    """[ROWS, ROWS]: 1 for road, 0 for anything else, and other values where that is not known."""
    known = published_mask(frame, surfaces, ROWS)
    if known is None:
        known = np.full((ROWS, ROWS), np.nan, np.float32)
        known[: int(ABOVE_HORIZON.get(frame.source, 0) * ROWS)] = 0
        for box in frame.boxes or ():
            # A box's corners may be off the road, but its middle half is not.
            x0, x1 = (int(ROWS * (box.x0 + share * (box.x1 - box.x0))) for share in (0.25, 0.75))
            y0, y1 = (int(ROWS * (box.y0 + share * (box.y1 - box.y0))) for share in (0.25, 0.75))
            known[y0 : y1 + 1, x0 : x1 + 1] = 1
    return known
