"""One training run in one folder."""

import hashlib
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from accelerate import Accelerator
from rich.progress import Progress

from mdem.errors import DataError, ModelError
from mdem.parallel import available_cores
from mdem.settings import Device
from mdem_train.data import Corpus
from mdem_train.network import MDEM
from mdem_train.predictor import Predictor
from mdem_train.training.cpu import has_bfloat16
from mdem_train.training.loop import CHECKPOINT, STATE, Trainer
from mdem_train.training.recipe import Recipe

MODEL = "model.onnx"


def train(
    start: Predictor,
    corpus: Corpus,
    recipe: Recipe,
    out: Path,
    *,
    lessons: Path | None = None,
    original: MDEM | None = None,
    device: Device = "auto",
    workers: int | None = None,
) -> Path:
    """Train, or carry on with the same run after a kill. Returns the best checkpoint.

    `lessons` is a file from `write_lessons`, for the training frames of a corpus with boxes. `original` is the
    network that `start` was pruned from, whose answers it then learns as well as the boxes.
    """
    if not (out / STATE).exists() and ((out / CHECKPOINT).exists() or (out / MODEL).exists()):
        raise DataError(
            "other_run", f"{out} already holds a model, which training would replace. Choose another --out."
        )
    if any(frame.boxes is None for frame in corpus.train):
        recipe = replace(recipe, crop=1.0)  # Those frames are seen whole, and a smaller view would shrink them.

    accelerator = make_accelerator(device)
    if workers is None:
        # On a CPU, the network needs the cores more than the loader does.
        on_gpu = accelerator.device.type == "cuda"
        workers = min(available_cores() // accelerator.num_processes, 12) if on_gpu else 0
    fingerprint = _fingerprint(start, corpus, recipe, lessons, accelerator.num_processes)
    trainer = Trainer(start, corpus, recipe, lessons, original, out, fingerprint, accelerator, workers)
    accelerator.wait_for_everyone()  # All have looked at the folder before any writes to it.
    with Progress(disable=not accelerator.is_main_process, refresh_per_second=1) as bar:
        trainer.run(bar)
    accelerator.wait_for_everyone()
    return out / CHECKPOINT


def make_accelerator(device: Device) -> Accelerator:
    on_gpu = device != "cpu" and torch.cuda.is_available()
    if device == "cuda" and not on_gpu:
        raise ModelError("no_gpu", "PyTorch finds no NVIDIA GPU that works. Check `nvidia-smi`, or use --device cpu.")
    if not on_gpu:
        torch.set_num_threads(min(torch.get_num_threads(), available_cores()))
        return Accelerator(cpu=True, mixed_precision="bf16" if has_bfloat16() else "no")
    return Accelerator(mixed_precision="bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "no")


def _fingerprint(start: Predictor, corpus: Corpus, recipe: Recipe, lessons: Path | None, processes: int) -> str:
    """Changes with anything that would make a resumed run differ from an unbroken one."""
    digest = hashlib.sha256(repr((start.metadata, start.network.config, recipe, processes)).encode())
    for frame in (*corpus.train, *corpus.val):
        labels = frame.damaged, sorted(frame.types), sorted(frame.known), frame.boxes, frame.region
        digest.update(repr((frame.path.name, frame.path.stat().st_size, labels)).encode())
    for tensor in start.state_dict().values():
        digest.update(tensor.numpy().tobytes())
    if lessons:
        digest.update(np.load(lessons, mmap_mode="r"))
    return digest.hexdigest()
