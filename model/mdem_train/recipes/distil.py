"""The shipped model's recipe: train `lite`, teach it with a fine-tuned DINOv2, and prune it for a larger input."""

from dataclasses import replace
from pathlib import Path

import typer

from mdem_train.checkpoint import load_checkpoint, save_checkpoint
from mdem_train.data import Corpus, load_corpus, print_summary
from mdem_train.export import export
from mdem_train.network import PRESETS, Stage
from mdem_train.predictor import Predictor
from mdem_train.training.blending import blend
from mdem_train.training.lessons import write_lessons
from mdem_train.training.loop import CHECKPOINT
from mdem_train.training.pruning import prune
from mdem_train.training.recipe import LITE
from mdem_train.training.run import MODEL, train
from mdem_train.training.start import fresh, from_checkpoint

NAME = "mdem-lite"

# The first three steps are at a smaller size, which is cheaper.
PUPIL = replace(PRESETS["lite"], size=384)
STARTING = replace(LITE, even_sources=False)
# DINOv2 with `lite`'s head, and none of MDEM's blocks.
TEACHER = replace(PUPIL, stem="vit_small_patch14_reg4_dinov2.lvd142m", stem_without=(), stages=(Stage(256),), dde=False)
TEACHING = replace(
    STARTING,
    epochs=8,
    batch=16,
    views=1,
    crop_until=0.98,
    optimiser="adamw",
    lr=1e-3,
    stem_lr=0.09,
    layer_decay=0.8,
    distortion=0.5,
    validations=1,
)
DISTILLING = replace(STARTING, epochs=24, lr=2e-3, mix=0.4, seed=1, validations=1)
# By now `lite` misses even on its training frames, so the views become larger and plainer, with more sound road.
FINISHING = replace(
    LITE,
    epochs=42,
    batch=16,
    lr=1.2e-3,
    near_damage=0.6,
    crop=0.64,
    crop_until=0.7,
    detail=1.0,
    mix=0.15,
    distortion=0.5,
    validations=1,
    seed=2,
)
TAUGHT_SHARE = 0.3
# Dashcams need the larger input. These widths pay for it, and are multiples of ONNX Runtime's blocks of 16 channels.
WIDTHS = {
    "1.0": 48,
    "1.1": 48,
    "2.0": 64,
    "2.1": 64,
    "2.2": 64,
    "3.0": 144,
    "3.1": 96,
    "3.2": 80,
    "3.3": 80,
    "4.0": 320,
}
SHIPPED = replace(PRESETS["lite"], size=512, stem_widths=tuple((f"blocks.{n}", kept) for n, kept in WIDTHS.items()))
HEALING = replace(
    FINISHING,
    epochs=30,
    batch=12,
    lr=1e-3,
    near_damage=0.7,
    crop=0.5,
    crop_until=0.88,
    paste=0.4,
    distortion=0.6,
    seed=3,
)


def main(data: list[Path], out: Path = Path("runs/distil")) -> None:
    """Train on the box-labelled DATA, and write OUT/model.onnx. The same command carries on after a kill."""
    if (out / CHECKPOINT).exists() or (out / MODEL).exists():
        raise typer.BadParameter(f"{out} already holds a model, which this would replace.", param_hint="--out")
    corpus = load_corpus(data)
    print_summary(corpus)
    pupil = train(fresh(PUPIL, corpus, NAME, STARTING.seed), corpus, STARTING, out / "pupil")
    teacher = train_teacher(corpus, out / "teacher")
    if not (lessons := out / "teacher" / "lessons.npy").exists():
        write_lessons(teacher, corpus.train, lessons)
    taught = train(from_checkpoint(pupil, corpus, NAME), corpus, DISTILLING, out / "taught", lessons=lessons)
    finished = train(from_checkpoint(taught, corpus, NAME, PRESETS["lite"].size), corpus, FINISHING, out / "finished")
    if not (blended := out / "blended" / CHECKPOINT).exists():
        save_checkpoint(blend(finished, taught, TAUGHT_SHARE), blended)
    original = from_checkpoint(blended, corpus, NAME, SHIPPED.size)
    if not (pruned := out / "pruned" / CHECKPOINT).exists():
        save_checkpoint(Predictor(prune(original.network, SHIPPED, corpus.train), original.metadata), pruned)
    healed = load_checkpoint(train(load_checkpoint(pruned), corpus, HEALING, out / "healed", original=original.network))
    export(healed, out / MODEL)
    save_checkpoint(healed, out / CHECKPOINT)


def train_teacher(corpus: Corpus, out: Path) -> Path:
    # Its validation is slow, and chooses nothing: the pupil learns from its last weights, uncalibrated.
    corpus = replace(corpus, val=corpus.val[::12])
    return train(fresh(TEACHER, corpus, "teacher", TEACHING.seed), corpus, TEACHING, out)


if __name__ == "__main__":
    typer.run(main)
