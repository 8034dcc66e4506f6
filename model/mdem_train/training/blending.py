"""A weighted mean of two checkpoints, one of which was trained on from the other (Wortsman et al., 2022).

It keeps what the later run learned, but less of the wrong labels that it came to know by heart.
"""

from pathlib import Path

from mdem_train.checkpoint import load_checkpoint
from mdem_train.predictor import Predictor


def blend(later: Path, earlier: Path, share: float) -> Predictor:
    """`later` with `share` of `earlier`'s weights. It is a start for more training: its calibration no longer fits."""
    predictor, theirs = load_checkpoint(later), load_checkpoint(earlier).network.state_dict()
    for name, tensor in predictor.network.state_dict().items():
        if tensor.is_floating_point():
            tensor.lerp_(theirs[name], share)
    return predictor
