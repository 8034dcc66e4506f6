"""The files in weights/, and their accuracy on real photos."""

from functools import cache

import numpy as np
import pytest
import torch

from mdem import Inspector
from mdem.imaging import to_pixels
from mdem.metadata import SHIPPED_CHECKPOINT
from mdem_train.checkpoint import load_checkpoint
from mdem_train.evaluation import evaluate
from mdem_train.recipes.generated.asphalt import close_up
from mdem_train.recipes.tiles import cut_tiles

# The best that a shipped model has reached on these frames. A new model may not fall more than SLACK below any of them.
FIGURES = {
    "tiles": {"auc": 0.952, "balanced_accuracy": 0.882, "type_accuracy": 0.902},
    "czech": {"auc": 0.848, "balanced_accuracy": 0.761, "type_auc": 0.879, "peak_in_box": 0.814, "f1": 0.412},
    "china_drone": {"type_auc": 0.952, "peak_in_box": 0.915, "f1": 0.64},
    "china_motorbike": {"type_auc": 0.981, "peak_in_box": 0.966, "f1": 0.626},
    "brazil": {"peak_in_box": 0.807, "f1": 0.368},
}
# Where today's model does fall below, and what it reaches. The model card says so.
BEHIND = {("czech", "peak_in_box"): 0.782, ("china_drone", "peak_in_box"): 0.891, ("brazil", "peak_in_box"): 0.761}
SLACK = 0.01


def test_the_model_is_the_export_of_the_checkpoint():
    predictor, (photo, _) = load_checkpoint(SHIPPED_CHECKPOINT), close_up(np.random.default_rng(0), cracked=True)
    with Inspector(device="cpu") as inspector, torch.no_grad():
        assert inspector.metadata == predictor.metadata
        expected, *_ = predictor(torch.tensor(to_pixels(photo, predictor.metadata.size))[None])
        np.testing.assert_allclose(inspector.inspect(photo).probabilities, expected[0], atol=1e-3)


@pytest.fixture(scope="module")
def measure(real_data, tmp_path_factory):
    @cache
    def figures(name):
        data = real_data / "roads" / name
        if name == "tiles":
            labels = [real_data / f"roads/china_{camera}/val.json" for camera in ("drone", "motorbike")]
            cut_tiles(data := tmp_path_factory.mktemp(name), labels)
        [result] = evaluate([data], device="cpu").data_sets.values()
        return result.scores.classification | result.scores.detection | result.scores.defects

    return figures


def floors():
    for name, figures in FIGURES.items():
        for key, figure in figures.items():
            if today := BEHIND.get((name, key)):
                yield pytest.param(name, key, figure, marks=pytest.mark.xfail(reason="behind the best", strict=True))
            yield name, key, today or figure


@pytest.mark.parametrize(("name", "key", "figure"), list(floors()))
def test_accuracy_has_not_dropped(name, key, figure, measure):
    assert measure(name)[key].value >= figure - SLACK
