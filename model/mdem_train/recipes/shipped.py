"""The shipped model's recipe: fine-tune two large teachers, then distil them into `lite`."""

from dataclasses import replace
from pathlib import Path

import typer

from mdem_train.checkpoint import load_checkpoint
from mdem_train.data import load_corpus, print_summary
from mdem_train.export import export
from mdem_train.network import PRESETS, Config, Stage
from mdem_train.training.recipe import LITE, Recipe
from mdem_train.training.run import MODEL, train
from mdem_train.training.start import fresh

# A teacher is a pretrained network with `lite`'s head, and none of MDEM's blocks.
_BARE = Config(stages=(), size=PRESETS["lite"].size, norm="batch", head="cells", head_width=192, dde=False)
_TEACHING = Recipe(epochs=24, batch=64, lr=1e-3, weight_decay=0.05, optimiser="adamw", crop=0.65, validations=2)
TEACHERS = {
    "dinov2": (
        replace(_BARE, stem="vit_base_patch14_reg4_dinov2.lvd142m", stem_strides=(16,), stages=(Stage(256),)),
        replace(_TEACHING, stem_lr=0.12, layer_decay=0.8),
    ),
    "convnext": (
        replace(_BARE, stem="convnext_tiny.fb_in22k_ft_in1k", stem_strides=(16, 32), stages=(Stage(256), Stage(256))),
        replace(_TEACHING, epochs=30, stem_lr=0.4, layer_decay=0.88),
    ),
}
STUDENT = replace(LITE, epochs=200, batch=128)


def main(data: list[Path], out: Path = Path("runs/shipped")) -> None:
    """Train on the box-labelled DATA, and write OUT/model.onnx. The same command carries on after a kill."""
    corpus = load_corpus(data)
    print_summary(corpus)
    teachers = [
        train(fresh(config, corpus, name, recipe.seed), corpus, recipe, out / name)
        for name, (config, recipe) in TEACHERS.items()
    ]
    best = train(fresh(PRESETS["lite"], corpus, "mdem-lite", STUDENT.seed), corpus, STUDENT, out, teachers=teachers)
    export(load_checkpoint(best), out / MODEL)


if __name__ == "__main__":
    typer.run(main)
