"""One training run in one folder."""

import hashlib
from pathlib import Path

import torch
from accelerate import Accelerator
from rich.progress import Progress

from mdem.errors import DataError, ModelError
from mdem.parallel import available_cores
from mdem.settings import Device
from mdem_train.data import Corpus
from mdem_train.predictor import Predictor
from mdem_train.training.devices.cpu import has_bfloat16
from mdem_train.training.loop import CHECKPOINT, STATE, Trainer
from mdem_train.training.objectives import Objective
from mdem_train.training.recipe import Recipe
from mdem_train.training.samples import Samples

MODEL = "model.onnx"


def train(
    start: Predictor,
    objective: Objective,
    *,
    training: Samples,
    validation: Samples,
    out: Path,
    device: Device = "auto",
    workers: int | None = None,
) -> Path:
    """Train the network of `start`, which `objective` holds, or carry on after a kill. Returns the best checkpoint.

    `workers` is the number of processes that load frames. By default there are none on a CPU, and up to 12 for a GPU.
    """
    if not (out / STATE).exists() and ((out / CHECKPOINT).exists() or (out / MODEL).exists()):
        raise DataError(
            "other_run", f"{out} already holds a model, which training would replace. Choose another --out."
        )
    accelerator = make_accelerator(device)
    if workers is None:
        on_gpu = accelerator.device.type == "cuda"
        workers = min(available_cores() // accelerator.num_processes, 12) if on_gpu else 0
    trainer = Trainer(
        start,
        objective,
        training=training,
        validation=validation,
        out=out,
        fingerprint=_fingerprint(start, objective.recipe, [training, validation], accelerator.num_processes),
        accelerator=accelerator,
        workers=workers,
    )
    accelerator.wait_for_everyone()  # All have looked at the folder before any writes to it.
    with Progress(disable=not accelerator.is_main_process, refresh_per_second=1) as bar:
        trainer.run(bar)
    accelerator.wait_for_everyone()
    return out / CHECKPOINT


def train_on(
    corpus: Corpus,
    start: Predictor,
    objective: Objective,
    out: Path,
    device: Device = "auto",
    workers: int | None = None,
) -> Path:
    """`train`, on the frames of `corpus` with their own labels."""
    recipe = objective.recipe
    training = Samples(
        corpus.train,
        start.metadata,
        recompress=0.25 * recipe.augmentation,
        rebalance=recipe.rebalance,
        even_sources=recipe.even_sources,
    )
    validation = Samples(corpus.val, start.metadata)
    return train(start, objective, training=training, validation=validation, out=out, device=device, workers=workers)


def make_accelerator(device: Device) -> Accelerator:
    """For `device`, in bfloat16 where the hardware has it."""
    on_gpu = device != "cpu" and torch.cuda.is_available()
    if device == "cuda" and not on_gpu:
        raise ModelError("no_gpu", "PyTorch finds no NVIDIA GPU that works. Check `nvidia-smi`, or use --device cpu.")
    if not on_gpu:
        torch.set_num_threads(min(torch.get_num_threads(), available_cores()))
        return Accelerator(cpu=True, mixed_precision="bf16" if has_bfloat16() else "no")
    return Accelerator(mixed_precision="bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "no")


def _fingerprint(start: Predictor, recipe: Recipe, data: list[Samples], processes: int) -> str:
    """Changes with anything that would make a resumed run differ from an unbroken one."""
    digest = hashlib.sha256(repr((start.metadata, start.network.config, recipe, processes)).encode())
    for frame in (frame for samples in data for frame in samples.frames):
        labels = frame.damaged, sorted(frame.types), sorted(frame.known), frame.boxes, frame.region
        digest.update(repr((frame.path.name, frame.path.stat().st_size, labels)).encode())
    for tensor in start.state_dict().values():
        digest.update(tensor.numpy().tobytes())
    return digest.hexdigest()
