"""Turns logits into probabilities that mean what they say, and fits the thresholds."""

import torch
from torch import Tensor
from torch.nn import functional as F

from mdem_train.predictor import Predictor, class_logits
from mdem_train.training.objectives import class_targets
from mdem_train.training.validation import Scored

PRIOR = 3.0  # Holds slopes and shifts near "no change", so that a few frames cannot push them far.
CANDIDATES = torch.linspace(-4, 4, 401)  # Thresholds, as logits.
SOFTNESS = 0.3  # Decisions are blurred by this many logits, so that a threshold does not hang on single frames.


def calibrate(predictor: Predictor, scored: Scored, target_recall: float | None) -> None:
    """Set the predictor's slopes, shifts and thresholds."""
    weights = _even_rates(scored)
    slope, shift = _platt(scored, weights, softmax=predictor.metadata.task == "classes")
    predictor.slope.copy_(slope)
    predictor.shift.copy_(shift)

    probabilities = predictor.probabilities(scored.logits)
    over = ((probabilities.logit(1e-6)[:, :, None] - CANDIDATES) / SOFTNESS).sigmoid()  # [view, output, candidate]
    if target_recall is None:
        threshold = _best_balance(scored, over[:, 0])
    else:
        threshold = _at_recall(scored, probabilities[:, 0], target_recall)
    type_thresholds = {
        name: _best_f1(over[:, output], scored.labels[:, output].nan_to_num(), weights[:, output])
        for output, name in enumerate(predictor.metadata.types, start=1)
    }
    predictor.metadata = predictor.metadata.model_copy(
        update={"threshold": threshold, "type_thresholds": type_thresholds}
    )


def _even_rates(scored: Scored) -> Tensor:
    """Weights that give each setting the median rate of an output, since some sets were thinned towards damage."""
    weights = torch.zeros_like(scored.logits)
    for output, column in enumerate(weights.T):
        if contrasts := list(scored.contrasts(output)):
            rate = torch.stack([present.sum() / (present | absent).sum() for present, absent in contrasts]).quantile(
                0.5
            )
            for present, absent in contrasts:
                count = (present | absent).sum()
                column[present], column[absent] = rate * count / present.sum(), (1 - rate) * count / absent.sum()
    return weights


def _platt(scored: Scored, weights: Tensor, softmax: bool) -> tuple[Tensor, Tensor]:
    """A slope and a shift for each output. The slope is positive, so the order of frames and Grad-CAM are kept."""
    parameters = torch.zeros(2, scored.logits.shape[1], requires_grad=True)
    optimiser = torch.optim.LBFGS([parameters], max_iter=100, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimiser.zero_grad()
        logits = scored.logits * parameters[0].exp() + parameters[1]
        if softmax:
            misfit = F.cross_entropy(class_logits(logits), class_targets(scored.labels), reduction="sum")
        else:
            misfit = F.binary_cross_entropy_with_logits(logits, scored.labels.nan_to_num(), weights, reduction="sum")
        total = misfit + PRIOR * parameters.square().sum() / 2
        total.backward()
        return total

    optimiser.step(loss)
    return parameters[0].detach().exp(), parameters[1].detach()


def _best_balance(scored: Scored, over: Tensor) -> float:
    """The threshold with the best balanced accuracy, averaged over the settings."""
    margins = [over[present].mean(0) - over[absent].mean(0) for present, absent in scored.contrasts(0)]
    return _best(torch.stack(margins).mean(0)) if margins else 0.5


def _at_recall(scored: Scored, probabilities: Tensor, recall: float) -> float:
    """The highest threshold that finds this share of the damaged frames, seen whole."""
    damaged = probabilities[(scored.labels[:, 0] == 1) & (scored.settings % 2 == 0)]
    if not len(damaged):
        return 0.5
    # A hair lower, since the exported model's last digits differ.
    return max(damaged.quantile(1 - recall, interpolation="lower").item() - 1e-4, 0.0)


def _best_f1(over: Tensor, present: Tensor, weights: Tensor) -> float:
    return _best((weights * present) @ over / (weights @ over + weights @ present)) if weights.any() else 0.5


def _best(merit: Tensor) -> float:
    """The middle of the candidates that are as good as the best."""
    return round(CANDIDATES[merit >= merit.max() - 1e-4].median().sigmoid().item(), 3)
