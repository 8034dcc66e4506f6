"""The shipped model's recipe. docs/training.md describes its steps."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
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
from mdem_train.network import MDEM, PRESETS
from mdem_train.network.gated import GatedBlock
from mdem_train.predictor import Predictor
from mdem_train.recipes.generated.frames import ASPHALT, NO_ROAD, generate
from mdem_train.recipes.model_labels import ModelLabelledSamples, teacher_outputs
from mdem_train.recipes.pavement import label_pavement, write_features
from mdem_train.training.objectives import BoxObjective
from mdem_train.training.recipe import Recipe
from mdem_train.training.run import MODEL, make_accelerator, train
from mdem_train.training.samples import MAP_STRIDE, Samples
from mdem_train.training.start import new_metadata

NAME = "mdem-lite"
GENERATED = 2400  # Pictures of each kind.
ASPHALT_PRIOR = -0.7  # Real cracks are fainter than generated ones, so those are taught to score higher.
POTHOLE_THRESHOLD = 0.5  # Above that of the best F1, since a false pothole sends a crew.
ROAD_THRESHOLD = 0.97  # Refuses a thousandth of the photos from the camera that is left out.
# How much of the training each source gets.
SHARES = {
    "china_drone": 0.16,
    "china_motorbike": 0.14,
    "czech": 0.17,
    "india": 0.15,
    "japan": 0.045,
    "brazil": 0.045,
    "rtk": 0.06,
    "handheld": 0.06,
    "unlabelled": 0.04,
    ASPHALT: 0.1,
    NO_ROAD: 0.05,
}
RECIPE = Recipe(
    epochs=5,
    batch=12,
    views=2,
    lr=2e-3,
    weight_decay=0.05,
    backbone_lr=0.3,
    freeze_stride=4,
    freeze_norms="backbone",
    crop=0.5,
    crop_until=0.85,
    near_damage=0.7,
    augmentation=0.7,
    validations=1,
    seed=2,
)


def main(
    data: Annotated[Path, typer.Argument(help="The folder with roads/, surfaces/ and unlabelled/.")],
    init: Annotated[Path, typer.Option(help="A checkpoint of `lite`: the first weights, and the teacher.")],
    out: Path = Path("runs/shipped"),
    epochs: int | None = RECIPE.epochs,
) -> None:
    """Write OUT/model.onnx and OUT/model.safetensors. The same command carries on after a kill."""
    out.mkdir(parents=True, exist_ok=True)
    corpus, teacher, accelerator = _load(data), load_checkpoint(init), make_accelerator("auto")
    size, surfaces = teacher.metadata.size, data / "surfaces"
    incomplete = [frame for frame in corpus.train if not frame.complete]

    def label_roads() -> np.ndarray:
        if not (features := out / "features.npy").exists():
            write_features(corpus.train, features)
        return label_pavement(corpus.train, np.load(features, mmap_mode="r"), surfaces, size // MAP_STRIDE)

    with accelerator.main_process_first():
        masks = _cached(out / "pavement.npy", label_roads)
        generated = generate(corpus.train, masks, out / "generated", GENERATED)
        taught = _cached(out / "teacher.npy", partial(teacher_outputs, teacher, incomplete))
    pavement = {frame.path: mask for frame, mask in zip(corpus.train, masks, strict=True)}
    pavement |= {frame.path: np.full(masks.shape[1:], frame.source == ASPHALT) for frame in generated}
    corpus = replace(corpus, train=corpus.train + generated)

    start = Predictor(_grown(teacher.network), new_metadata(corpus, name=NAME, size=size, origin=init.name))
    training = ModelLabelledSamples(
        corpus.train,
        start.metadata,
        pavement=pavement,
        teacher={frame.path: maps for frame, maps in zip(incomplete, taught, strict=True)},
        shares=SHARES,
        surfaces=surfaces,
    )
    training.priors[ASPHALT] = ASPHALT_PRIOR
    objective = BoxObjective(start.network, replace(RECIPE, epochs=epochs))
    best = train(start, objective, training=training, validation=Samples(corpus.val, start.metadata), out=out)
    if accelerator.is_main_process:
        predictor = load_checkpoint(best)
        _set_threshold(predictor, "pothole", POTHOLE_THRESHOLD)
        predictor.metadata = predictor.metadata.model_copy(update={"road_threshold": ROAD_THRESHOLD})
        save_checkpoint(predictor, best)
        export(predictor, out / MODEL)


def _load(data: Path) -> Corpus:
    corpus = load_corpus(sorted((data / "roads").iterdir()))
    unlabelled = [
        LabelledFrame(path, "unlabelled", path.stem, False, frozenset(), frozenset(), boxes=(), complete=False)
        for path in sorted((data / "unlabelled").iterdir())
    ]
    return replace(corpus, train=corpus.train + unlabelled)


def _grown(old: MDEM) -> MDEM:
    """A network with every head, and the weights of `old` wherever it has the same layer."""
    torch.manual_seed(0)
    config = replace(old.config, stages=PRESETS["lite"].stages, quarter_scale=True, pavement=True, defects=True)
    network = MDEM(config, outputs=len(old.head.fc.weight))
    for block in network.modules():
        if isinstance(block, GatedBlock):
            nn.init.zeros_(block.fc2.weight)  # A new block starts by changing nothing.
    network.load_state_dict(old.state_dict(), strict=False)
    return network


def _set_threshold(predictor: Predictor, name: str, threshold: float) -> None:
    """The type's boxes move with its threshold, so that the same ones pass it."""
    metadata = predictor.metadata
    before, after = torch.tensor([metadata.type_threshold(name), threshold]).logit()
    predictor.box_shift[metadata.types.index(name)] += after - before
    predictor.metadata = metadata.model_copy(update={"type_thresholds": metadata.type_thresholds | {name: threshold}})


def _cached(path: Path, compute: Callable[[], np.ndarray]) -> np.ndarray:
    if not path.exists():
        with replacing(path) as draft:
            np.save(draft, compute())
    return np.load(path)


if __name__ == "__main__":
    typer.run(main)
