"""A longer recipe, for a GPU: fine-tune DINOv2, then distil it into `lite`."""

from dataclasses import replace
from pathlib import Path

import typer

from mdem_train.checkpoint import load_checkpoint
from mdem_train.data import load_corpus, print_summary
from mdem_train.export import export
from mdem_train.network import PRESETS, Stage
from mdem_train.training.recipe import LITE
from mdem_train.training.run import MODEL, train
from mdem_train.training.start import fresh

# DINOv2 with `lite`'s head, and none of MDEM's blocks.
TEACHER = replace(
    PRESETS["lite"],
    stem="vit_base_patch14_reg4_dinov2.lvd142m",
    stem_without=(),
    stages=(Stage(256),),
    dde=False,
    head_width=192,
)
TEACHING = replace(
    LITE,
    epochs=24,
    batch=32,
    crop=0.65,
    optimiser="adamw",
    lr=1e-3,
    stem_lr=0.12,
    layer_decay=0.8,
    validations=1,
)
DISTILLING = replace(LITE, epochs=120, batch=48, crop=0.65, stem_lr=0.5, freeze_stride=0, validations=4)


def main(data: list[Path], out: Path = Path("runs/distil")) -> None:
    """Train on the box-labelled DATA, and write OUT/model.onnx. The same command carries on after a kill."""
    corpus = load_corpus(data)
    print_summary(corpus)
    teacher = train(fresh(TEACHER, corpus, "teacher", TEACHING.seed), corpus, TEACHING, out / "teacher")
    student = fresh(PRESETS["lite"], corpus, "mdem-lite", DISTILLING.seed)
    export(load_checkpoint(train(student, corpus, DISTILLING, out, teacher=teacher)), out / MODEL)


if __name__ == "__main__":
    typer.run(main)
