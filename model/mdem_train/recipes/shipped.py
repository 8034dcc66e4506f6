"""The shipped model's recipe. docs/training.md describes its steps."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import numpy as np
import torch
import typer
from torch import nn

from mdem.atomic import replacing
from mdem_train.checkpoint import load_checkpoint, save_checkpoint
from mdem_train.data import Corpus, LabelledFrame, load_corpus
from mdem_train.export import export
from mdem_train.network import MDEM, PRESETS, Config, Stage
from mdem_train.network.gated import GatedBlock
from mdem_train.predictor import Predictor
from mdem_train.recipes.distillation import DistillationObjective
from mdem_train.recipes.generated.frames import ASPHALT, NO_ROAD, generate
from mdem_train.recipes.masked_samples import MaskedSamples
from mdem_train.recipes.pavement import DINOV2, label_pavement, write_features
from mdem_train.training.loop import CHECKPOINT
from mdem_train.training.objectives import BoxObjective, Objective
from mdem_train.training.recipe import Recipe
from mdem_train.training.run import MODEL, train
from mdem_train.training.samples import MAP_STRIDE, Samples
from mdem_train.training.start import new_metadata

NAME = "mdem-lite"
GENERATED = 3000  # Pictures of each kind.
ASPHALT_PRIOR = -0.7  # Real cracks are fainter than generated ones, so those are taught to score higher.
# How much of the training each source gets.
SHARES = {
    "china_drone": 0.15,
    "china_motorbike": 0.12,
    "czech": 0.16,
    "india": 0.14,
    "japan": 0.04,
    "brazil": 0.05,
    "rtk": 0.055,
    "handheld": 0.06,
    "unlabelled": 0.10,
    ASPHALT: 0.075,
    NO_ROAD: 0.05,
}
TEACHER_SHARES = SHARES | {"unlabelled": 0.02}  # They show the teacher only where the road is.
TEACHER = Config(
    stages=(Stage(256, gated=1, dde=False),),
    size=512,
    backbone=DINOV2,
    norm="batch",
    head="cells",
    head_width=256,
    pavement=True,
    defects=True,
)
TEACHER_RECIPE = Recipe(
    epochs=12,
    batch=64,
    optimiser="adamw",
    lr=1e-3,
    weight_decay=0.05,
    backbone_lr=0.09,
    layer_decay=0.8,
    crop=0.625,
    crop_until=0.75,
    near_damage=0.7,
    augmentation=0.7,
    validations=1,
)
STUDENT_RECIPE = Recipe(
    epochs=None,
    batch=64,
    views=2,
    lr=3e-3,
    weight_decay=0.03,
    backbone_lr=0.3,
    freeze_norms="backbone",  # Its two scales would otherwise be trained with statistics that neither is served with.
    crop=0.625,
    crop_until=0.6,
    near_damage=0.7,
    augmentation=0.7,
    validations=1,
    seed=1,
)


def main(
    data: Annotated[Path, typer.Argument(help="The folder with roads/, surfaces/ and unlabelled/.")],
    init: Annotated[Path, typer.Option(help="A checkpoint of `lite`, from which the student starts.")],
    out: Path = Path("runs/shipped"),
    minutes: Annotated[float, typer.Option(help="How long the student is trained.")] = 15,
) -> None:
    """Write OUT/model.onnx and OUT/model.safetensors. The same command carries on after a kill."""
    out.mkdir(parents=True, exist_ok=True)
    corpus, old = _load(data), load_checkpoint(init)
    size = old.metadata.size
    masks = _road_masks(corpus.train, data / "surfaces", out, rows=size // MAP_STRIDE)
    generated = generate(corpus.train, masks, out / "generated", GENERATED)
    pavement = {frame.path: mask for frame, mask in zip(corpus.train, masks, strict=True)}
    pavement |= {frame.path: np.full(masks.shape[1:], frame.source == ASPHALT) for frame in generated}
    corpus = replace(corpus, train=corpus.train + generated)

    metadata = new_metadata(corpus, name=NAME, size=size, origin=init.name)

    def fit(
        objective: Objective, shares: dict[str, float], validation: Sequence[LabelledFrame], folder: str
    ) -> Predictor:
        training = MaskedSamples(corpus.train, metadata, pavement=pavement, shares=shares, surfaces=data / "surfaces")
        training.priors[ASPHALT] = ASPHALT_PRIOR
        start, held_out = Predictor(objective.network, metadata), Samples(validation, metadata)
        return load_checkpoint(train(start, objective, training=training, validation=held_out, out=out / folder))

    torch.manual_seed(0)
    large, small = MDEM(replace(TEACHER, size=size), len(old.slope), pretrained=True), _grown(old.network)
    # The teacher's calibration is not used, so a few validation frames will do.
    teacher = fit(BoxObjective(large, TEACHER_RECIPE), TEACHER_SHARES, corpus.val[::8], "teacher")
    objective = DistillationObjective(small, replace(STUDENT_RECIPE, minutes=minutes), teacher.network)
    student = fit(objective, SHARES, corpus.val, "student")
    export(student, out / MODEL)
    save_checkpoint(student, out / CHECKPOINT)


def _load(data: Path) -> Corpus:
    corpus = load_corpus(sorted((data / "roads").iterdir()))
    unlabelled = [
        LabelledFrame(path, "unlabelled", path.stem, False, frozenset(), frozenset(), boxes=(), complete=False)
        for path in sorted((data / "unlabelled").iterdir())
    ]
    return replace(corpus, train=corpus.train + unlabelled)


def _road_masks(frames: Sequence[LabelledFrame], surfaces: Path, out: Path, rows: int) -> np.ndarray:
    if not (masks := out / "pavement.npy").exists():
        if not (features := out / "features.npy").exists():
            write_features(frames, features)
        with replacing(masks) as draft:
            np.save(draft, label_pavement(frames, np.load(features, mmap_mode="r"), surfaces, rows))
        features.unlink()
    return np.load(masks)


def _grown(old: MDEM) -> MDEM:
    """A network with every head, and the weights of `old` wherever it has the same layer."""
    config = replace(old.config, stages=PRESETS["lite"].stages, quarter_scale=True, pavement=True, defects=True)
    network = MDEM(config, outputs=len(old.head.fc.weight))
    for block in network.modules():
        if isinstance(block, GatedBlock):
            nn.init.zeros_(block.fc2.weight)  # A new block starts by changing nothing.
    network.load_state_dict(old.state_dict(), strict=False)
    return network


if __name__ == "__main__":
    typer.run(main)
