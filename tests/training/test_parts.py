"""Labels, views, losses and calibration, each on inputs whose answer is known."""

import itertools
import math
from collections import Counter
from dataclasses import replace

import pytest
import torch
from PIL import Image, ImageDraw
from torch.utils.data import default_collate

from mdem.metadata import DAMAGE, Metadata
from mdem_train.data import Box, LabelledFrame
from mdem_train.network import MDEM
from mdem_train.predictor import Predictor
from mdem_train.training.augment.mixing import mixup_or_cutmix, splice
from mdem_train.training.augment.views import quarter, random_views, whole
from mdem_train.training.calibration import calibrate
from mdem_train.training.objectives import AnchoredObjective, BoxObjective
from mdem_train.training.objectives.base import known_loss
from mdem_train.training.optimiser import Muon
from mdem_train.training.recipe import FINE_TUNE, LITE
from mdem_train.training.samples import Samples
from mdem_train.training.sampling import source_priors
from mdem_train.training.validation import Predictions
from tests.training.tiny import CELLS, EVERY_HEAD

pytestmark = pytest.mark.quick


METADATA = Metadata(name="t", task="boxes", types=("pothole", "repair"), size=128, threshold=0.5, type_thresholds={})


@pytest.fixture
def frame(tmp_path):
    """A white pothole in the top left of a black frame, from a set that did not label repairs."""
    image = Image.new("RGB", (400, 200))
    ImageDraw.Draw(image).rectangle([50, 25, 149, 74], "white")
    image.save(path := tmp_path / "frame.png")
    pothole = frozenset(["pothole"])
    return LabelledFrame(path, "camera", "spot", True, pothole, pothole, (Box("pothole", 0.125, 0.125, 0.375, 0.375),))


def batch_of(frame, count=1):
    torch.manual_seed(0)
    return default_collate([Samples([frame], METADATA)[0, seed] for seed in range(count)])


def test_a_view_is_labelled_by_what_it_holds_and_an_unlabelled_type_stays_unknown(frame):
    batch = batch_of(frame)
    assert whole(batch).labels().nan_to_num(-1).tolist() == [[1, 1, -1]]
    assert quarter(batch, 0).labels().nan_to_num(-1).tolist() == [[1, 1, -1]]
    assert quarter(batch, 3).labels().nan_to_num(-1).tolist() == [[0, 0, -1]]
    assert whole(batch).cells(4)[0][0, 1].tolist() == [[0.25, 0.25, 0, 0]] * 2 + [[0] * 4] * 2


def test_labels_and_boxes_follow_the_pixels_through_every_view(frame):
    views = splice(random_views(batch_of(frame, 64), 96), 0.5)
    white = views.pixels[:, 0] / 255
    misfit = (views.cells(6)[0][:, 1] - torch.nn.functional.avg_pool2d(white, 16)).abs()
    assert set(views.labels()[:, 0].nan_to_num(-1).tolist()) == {-1, 0, 1}
    assert misfit.mean() < 0.04  # A label map has a point for every eight pixels.

    x, y = torch.meshgrid(*[(torch.arange(96) + 0.5) / 96] * 2, indexing="xy")
    x0, y0, x1, y1 = views.boxes[..., None, None].unbind(2)
    boxed = ((x0 < x) & (x < x1) & (y0 < y) & (y < y1)).any(1)
    assert (boxed & (white > 0.5)).sum() / (boxed | (white > 0.5)).sum() > 0.93


def test_a_box_of_no_given_type_is_no_evidence_against_any_type(frame):
    [box] = frame.boxes
    untyped = replace(frame, types=frozenset(), known=frozenset(METADATA.types), boxes=(box._replace(type=DAMAGE),))
    batch = batch_of(untyped)
    assert whole(batch).labels().nan_to_num(-1).tolist() == [[1, -1, -1]]
    assert quarter(batch, 3).labels().tolist() == [[0, 0, 0]]
    assert whole(batch_of(replace(untyped, boxes=None))).labels().nan_to_num(-1).tolist() == [[1, -1, -1]]


def test_where_only_potholes_were_labelled_other_damage_is_unknown(frame):
    assert quarter(batch_of(replace(frame, complete=False)), 3).labels().nan_to_num(-1).tolist() == [[-1, 0, -1]]


def test_a_frame_without_boxes_is_never_cropped_past_its_damage(frame):
    views = random_views(batch_of(replace(frame, boxes=None), 64), 128)
    assert (views.pixels.flatten(1).mean(1) > 0.9 * 255 / 16).all()
    assert (views.labels()[:, :2] == 1).all()
    assert views.cells(8)[0].isnan().all()


def test_an_unknown_type_is_not_trained(frame):
    network = MDEM(EVERY_HEAD, 3)
    BoxObjective(network, LITE)(batch_of(frame, 4)._replace(focus=torch.full((4, 2), -0.5)), 64).backward()
    assert (network.head.fc.bias.grad != 0).tolist() == [True, True, False]
    assert (network.box_head.fc.bias.grad != 0).tolist() == [True, False]
    assert not network.pavement_head.bias.grad


def test_mixed_targets_are_the_shares_of_the_images():
    torch.manual_seed(0)
    classes = torch.arange(64) % 2
    pixels, targets = mixup_or_cutmix(
        classes.view(64, 1, 1, 1).expand(64, 3, 32, 32).float(), torch.eye(2)[classes], 1.0
    )
    torch.testing.assert_close(targets[:, 1], pixels.mean((1, 2, 3)))
    assert {len(image.unique()) for image in pixels} == {1, 2}  # Mixup and CutMix.


def test_scarce_types_are_drawn_more_often(frame):
    frames = [frame] + [replace(frame, damaged=False, types=frozenset(), boxes=())] * 49
    streams = [Samples(frames, METADATA, rebalance=on).shuffled(0) for on in (False, True)]
    counts = [sum(index == 0 for index, _ in itertools.islice(stream, 5000)) for stream in streams]
    assert counts[0] == 100
    assert counts[1] > 250


def test_a_camera_that_sees_little_damage_has_a_low_prior_and_is_drawn_more_often(frame):
    far = replace(frame, source="far", boxes=(Box("pothole", 0.1, 0.1, 0.15, 0.15),))
    sound = replace(frame, source="sound", damaged=False, types=frozenset(), boxes=())
    frames = [frame, far, sound, replace(frame, source="reviewed", boxes=None)] * 10
    priors = source_priors(frames)
    assert priors == pytest.approx({"camera": 0.82, "far": -0.82}, abs=0.01)
    assert source_priors([far, sound]) == {"far": 0}
    stream = Samples(frames, METADATA, even_sources=True).shuffled(0)
    drawn = Counter(frames[index].source for index, _ in itertools.islice(stream, 4000))
    assert drawn["far"] / drawn["camera"] == pytest.approx(math.exp(0.82), rel=0.1)


def test_a_sources_prior_is_not_learned(frame):
    """A network that already says what the prior says has less left to learn."""
    sound = batch_of(replace(frame, damaged=False, types=frozenset(), boxes=()), 4)
    network, pulls = MDEM(CELLS, 3), []
    for prior in (0.0, -1.0):
        network.zero_grad()
        BoxObjective(network, LITE)(sound._replace(prior=torch.full((4,), prior)), 64).backward()
        pulls.append(network.head.fc.bias.grad[0].item())
    assert pulls[1] / pulls[0] == pytest.approx(math.exp(-1), abs=0.1)


def test_a_spliced_view_keeps_each_sides_prior(frame):
    batch = batch_of(frame, 8)
    shades = torch.arange(8)
    batch = batch._replace(prior=shades.float(), pixels=shades.view(8, 1, 1, 1).expand_as(batch.pixels))
    views = splice(whole(batch), 1.0)
    torch.testing.assert_close(views.prior[:, 0, 0], views.pixels[:, 0, 0, 4::8])
    assert (views.prior.std(3) > 0).all()


@pytest.fixture
def overconfident():
    """True logits, and views whose logits are twice those, plus one."""
    torch.manual_seed(0)
    true = (2 * torch.randn(4000, 3)).sort(descending=True).values  # No type is likelier than damage.
    return true, Predictions(2 * true + 1, true.sigmoid().bernoulli(), torch.zeros(4000))


def test_calibration_recovers_the_true_probabilities(overconfident):
    true, predictions = overconfident
    predictor = Predictor(MDEM(CELLS, 3), METADATA)
    calibrate(predictor, predictions, None)
    assert (predictor.probabilities(predictions.logits) - true.sigmoid()).abs().max() < 0.05
    assert predictor.metadata.threshold == pytest.approx(predictions.labels[:, 0].mean().item(), abs=0.1)


def test_a_dozen_frames_hardly_move_the_calibration(overconfident):
    _, many = overconfident
    predictor = Predictor(MDEM(CELLS, 3), METADATA.model_copy(update={"threshold": 0.43}))
    calibrate(predictor, Predictions(many.logits[:12] + 3, many.labels[:12], many.settings[:12]), None)
    assert predictor.metadata.threshold == pytest.approx(0.43, abs=0.02)
    assert predictor.shift.abs().max() < 0.1


@pytest.mark.parametrize(("before", "lowest", "after"), [(0.97, 7, 0.97), (0.97, 2, 0.5), (0, 7, 0.9), (0, 2, 0.5)])
def test_the_road_threshold_accepts_the_validation_frames_with_a_margin(overconfident, before, lowest, after):
    predictor = Predictor(MDEM(CELLS, 3), METADATA.model_copy(update={"road_threshold": before}))
    calibrate(predictor, replace(overconfident[1], road=torch.tensor([8.0, lowest, 9.0])), None)
    assert predictor.metadata.road_threshold == after


def test_a_threshold_can_be_fitted_to_a_recall(overconfident):
    _, predictions = overconfident
    predictor = Predictor(MDEM(CELLS, 3), METADATA)
    calibrate(predictor, predictions, 0.95)
    found = (
        predictor.probabilities(predictions.logits)[predictions.labels[:, 0] == 1, 0] >= predictor.metadata.threshold
    )
    assert 0.95 <= found.float().mean() < 0.955


def test_without_sound_frames_the_threshold_stays_at_a_half(overconfident):
    _, predictions = overconfident
    predictor = Predictor(MDEM(CELLS, 3), METADATA)
    calibrate(predictor, replace(predictions, labels=torch.tensor([1, 1, math.nan]).expand(4000, 3)), None)
    assert (predictor.metadata.threshold, predictor.slope.tolist()) == (0.5, [1, 1, 1])


@pytest.mark.parametrize("shape", [(16, 40), (40, 16)])
def test_muon_takes_the_steps_of_pytorchs(shape):
    torch.manual_seed(0)
    ours, theirs = (torch.nn.Parameter(torch.ones(shape)) for _ in range(2))
    optimisers = (
        Muon([{"params": [ours], "matrices": True}], 0.1, weight_decay=0.1),
        torch.optim.Muon([theirs], 0.1, weight_decay=0.1, adjust_lr_fn="match_rms_adamw"),
    )
    for gradient in torch.randn(3, *shape):
        ours.grad, theirs.grad = gradient.clone(), gradient.clone()
        for optimiser in optimisers:
            optimiser.step()
    torch.testing.assert_close(ours, theirs, atol=5e-3, rtol=0)


@pytest.mark.parametrize(("shift", "rises"), [(0, False), (-4, True)])
def test_fine_tuning_learns_from_the_calibrated_answers(shift, rises, tmp_path):
    """Half the frames are damaged, and the network says 88% of each. Whether that is too much depends on the shift."""
    Image.new("RGB", (128, 128), "grey").save(path := tmp_path / "a.png")
    frames = [LabelledFrame(path, "a", "a", damaged, frozenset(), frozenset(), None) for damaged in (True, False)]
    [batch] = Samples(frames, METADATA).in_order(2)
    start = Predictor(MDEM(CELLS, 3), METADATA)
    start.shift[0] = shift
    start.network.head.fc.weight.data[:], start.network.head.fc.bias.data[0] = 0, 2
    objective = AnchoredObjective(start, FINE_TUNE, kept=3)
    logits = objective.view_logits(start.network(whole(batch).pixels).cells)
    known_loss(logits, whole(batch).labels()).backward()
    assert (start.network.head.fc.bias.grad[0] < 0) == rises
