"""Turns logits into probabilities that mean what they say, and fits the thresholds."""

import torch
from torch import Tensor
from torch.nn import functional as F

from mdem_train.predictor import Predictor, class_logits
from mdem_train.training.objectives.classes import class_targets
from mdem_train.training.validation import Predictions

PRIOR = 3.0  # Keeps a fit finite where the validation frames are all told apart.
HALF_TRUST = 40  # With so many frames with an output, and as many without, a fit is followed halfway.
CANDIDATES = torch.linspace(-4, 4, 401)  # Thresholds, as logits.
SOFTNESS = 0.3  # Decisions are blurred by this many logits, so that a threshold does not hang on single frames.
REFUSED_SHARE = 0.0015  # Of the validation frames, at most so many are taken for pictures without a road.
ROAD_MARGIN = 2.0  # Other frames may look less like a road than any for validation, by about this many logits.
ROAD_THRESHOLD = 0.9  # Of a model that starts with none.


def calibrate(predictor: Predictor, predictions: Predictions, target_recall: float | None) -> None:
    """Move the predictor's calibration and thresholds towards the best fit, the further the more frames there are."""
    metadata, weights, trust = predictor.metadata, _even_rates(predictions), _trust(predictions)
    slope, shift = _platt(predictor, predictions, weights)
    predictor.slope.lerp_(slope, trust)
    predictor.shift.lerp_(shift, trust)

    probabilities = predictor.probabilities(predictions.logits)
    over = _soft_decisions(probabilities.logit(1e-6))  # [view, output, candidate]
    present = predictions.labels.nan_to_num()
    merits = [_balanced_accuracy(predictions, over[:, 0])]
    merits += [_f1(over[:, each], present[:, each], weights[:, each]) for each in range(1, len(trust))]
    before = torch.tensor([metadata.threshold, *map(metadata.type_threshold, metadata.types)]).logit(1e-6)
    thresholds = before.lerp(torch.stack([_best(merit) for merit in merits]), trust)
    if predictor.network.config.defects:
        predictor.box_shift.add_(_box_shifts(predictor, predictions, thresholds) * trust[1:])

    threshold, *type_thresholds = (round(each, 3) for each in thresholds.sigmoid().tolist())
    if target_recall is not None:
        threshold = _at_recall(predictions, probabilities[:, 0], target_recall)
    changes = {"threshold": threshold, "type_thresholds": dict(zip(metadata.types, type_thresholds, strict=True))}
    if predictions.road is not None:
        lowest = predictions.road.quantile(REFUSED_SHARE, interpolation="lower") - ROAD_MARGIN
        changes["road_threshold"] = min(round(lowest.sigmoid().item(), 3), metadata.road_threshold or ROAD_THRESHOLD)
    predictor.metadata = metadata.model_copy(update=changes)


def _trust(predictions: Predictions) -> Tensor:
    """For each output, from 0 to 1: how far the validation frames can be relied on."""
    trust = torch.zeros(predictions.logits.shape[1])
    for output in range(len(trust)):
        rarer = sum(min(present.sum(), absent.sum()) for present, absent in predictions.contrasts(output))
        trust[output] = rarer**2 / (rarer**2 + HALF_TRUST**2)
    return trust


def _even_rates(predictions: Predictions) -> Tensor:
    """Weights that give each setting the median rate of an output, since some sets were thinned towards damage."""
    weights = torch.zeros_like(predictions.logits)
    for output, column in enumerate(weights.T):
        if contrasts := list(predictions.contrasts(output)):
            rates = torch.stack([present.sum() / (present | absent).sum() for present, absent in contrasts])
            rate = rates.quantile(0.5)
            for present, absent in contrasts:
                count = (present | absent).sum()
                column[present], column[absent] = rate * count / present.sum(), (1 - rate) * count / absent.sum()
    return weights


def _platt(predictor: Predictor, predictions: Predictions, weights: Tensor) -> tuple[Tensor, Tensor]:
    """A slope and a shift for each output. The slope is positive, so the order of frames and Grad-CAM are kept."""
    before = torch.stack([predictor.slope.log(), predictor.shift])
    parameters, labels = before.clone().requires_grad_(), predictions.labels
    optimiser = torch.optim.LBFGS([parameters], max_iter=100, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimiser.zero_grad()
        logits = predictions.logits * parameters[0].exp() + parameters[1]
        if predictor.metadata.task == "classes":
            misfit = F.cross_entropy(class_logits(logits), class_targets(labels), reduction="sum")
        else:
            misfit = F.binary_cross_entropy_with_logits(logits, labels.nan_to_num(), weights, reduction="sum")
        total = misfit + PRIOR * (parameters - before).square().sum() / 2
        total.backward()
        return total

    optimiser.step(loss)
    return parameters[0].detach().exp(), parameters[1].detach()


def _box_shifts(predictor: Predictor, predictions: Predictions, thresholds: Tensor) -> Tensor:
    """For each type, the change to its boxes' logits that gives the best F1 at the type's threshold."""
    assert predictions.box_counts is not None
    frames = predictor.probabilities(predictions.logits).logit(1e-6)
    listed = (frames >= thresholds) & (frames[:, :1] >= thresholds[0]) & ~predictions.box_counts.isnan()
    shifts = torch.zeros_like(predictor.box_shift)
    for output, shift in enumerate(predictor.box_shift, start=1):
        boxes = [box for box in predictions.found if box.output == output and listed[box.row, output]]
        if any(box.right for box in boxes):
            over = _soft_decisions(torch.tensor([box.logit for box in boxes]) + shift)
            right = torch.tensor([box.right for box in boxes]).float()
            f1 = right @ over / (over.sum(0) + predictions.box_counts[:, output].nansum())
            shifts[output - 1] = thresholds[output] - _best(f1)
    return shifts


def _soft_decisions(logits: Tensor) -> Tensor:
    """Whether each logit is over each of the `CANDIDATES`, on a new last axis."""
    return ((logits[..., None] - CANDIDATES) / SOFTNESS).sigmoid()


def _balanced_accuracy(predictions: Predictions, over: Tensor) -> Tensor:
    """For each candidate, a figure that rises with the balanced accuracy, averaged over the settings."""
    margins = (over[present].mean(0) - over[absent].mean(0) for present, absent in predictions.contrasts(0))
    return sum(margins, torch.zeros_like(CANDIDATES))


def _f1(over: Tensor, present: Tensor, weights: Tensor) -> Tensor:
    return (weights * present) @ over / (weights @ over + weights @ present).clamp(min=1e-6)


def _at_recall(predictions: Predictions, probabilities: Tensor, recall: float) -> float:
    """The highest threshold that finds this share of the damaged frames, seen whole."""
    damaged = probabilities[(predictions.labels[:, 0] == 1) & (predictions.settings % 2 == 0)]
    if not len(damaged):
        return 0.5
    # A hair lower, since the exported model's last digits differ.
    return max(damaged.quantile(1 - recall, interpolation="lower").item() - 1e-4, 0.0)


def _best(merit: Tensor) -> Tensor:
    """The middle of the candidates that are as good as the best."""
    return CANDIDATES[merit >= merit.max() - 1e-4].median()
