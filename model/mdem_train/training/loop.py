"""The training loop. Accelerate provides the device, mixed precision and DDP."""

import copy
import itertools
import math
import time
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch
from accelerate import Accelerator
from accelerate.utils import broadcast
from rich.progress import Progress
from torch import nn
from torch.utils.data import DataLoader

from mdem.errors import DataError
from mdem_train.checkpoint import save_checkpoint
from mdem_train.data.frames import Corpus
from mdem_train.network import MDEM
from mdem_train.network.stems import TimmStem
from mdem_train.predictor import Predictor
from mdem_train.training.calibration import calibrate
from mdem_train.training.cpu import speed_up
from mdem_train.training.objectives import BoxObjective, ClassObjective
from mdem_train.training.optimiser import make_optimisers, set_rate
from mdem_train.training.recipe import Recipe
from mdem_train.training.replay import Replay
from mdem_train.training.samples import Batch, Samples, draw
from mdem_train.training.sources import source_priors
from mdem_train.training.state import Position, load_state, save_state
from mdem_train.training.validation import score

CHECKPOINT, STATE = "model.safetensors", "state.safetensors"
SAVE_EVERY = 60  # Seconds.
AVERAGED_SHARE = 0.05  # The weights that are kept are an average over about this share of the steps so far.
REPORT = (
    "Epoch {epochs:g}: loss {loss}, validation AUC {validation_auc}, {images_a_second:g} images/s, "
    "{share_waiting_for_data:.0%} waiting for data"
)

M = TypeVar("M", bound=nn.Module)


class Trainer:
    """Leaves the best weights, calibrated, in `out / CHECKPOINT`. Carries on from `out / STATE` if that exists."""

    def __init__(
        self,
        start: Predictor,
        corpus: Corpus,
        recipe: Recipe,
        lessons: Path | None,
        original: MDEM | None,
        out: Path,
        fingerprint: str,
        accelerator: Accelerator,
        workers: int,
    ) -> None:
        self.metadata, self.corpus, self.recipe, self.out = start.metadata, corpus, recipe, out
        self.lessons, self.accelerator, self.workers = lessons, accelerator, workers
        self.batch = min(recipe.batch, max(len(corpus.train), 2))
        self.views_a_step = self.batch * recipe.views * accelerator.num_processes

        self.network = self._place(start.network)
        self.average = copy.deepcopy(self.network).eval()
        original = original and self._place(original.eval())
        if accelerator.device.type == "cpu":
            speed_up(nn.ModuleList(filter(None, [self.network, original])))
        precision = torch.bfloat16 if accelerator.mixed_precision == "bf16" else torch.float32
        objective = self._place(
            BoxObjective(self.network, recipe, np.load(lessons, mmap_mode="r").shape[1] if lessons else 0, original)
            if corpus.task == "boxes"
            else ClassObjective(self.network, recipe)
        ).train()
        for module in objective.modules():
            if recipe.freeze_norms and isinstance(module, nn.BatchNorm2d):
                module.eval()
        if isinstance(self.network.stem, TimmStem):
            self.network.stem.freeze(recipe.freeze_stride)
        self.optimisers = make_optimisers(objective, self.network, recipe, precision)

        self.saved = nn.ModuleList([objective, self.average]), self.optimisers
        resumed = (out / STATE).exists()
        self.position = load_state(out / STATE, fingerprint, *self.saved) if resumed else Position(fingerprint)
        self.objective = accelerator.prepare(objective)
        self.averaged, self.latest = (
            [tensor for tensor in network.state_dict().values() if tensor.is_floating_point()]
            for network in (self.average, self.network)
        )
        one_gpu = accelerator.device.type == "cuda" and accelerator.num_processes == 1
        self.learn = Replay(self._learn) if one_gpu else self._learn

    def run(self, bar: Progress) -> None:
        position = self.position
        progress = self._progress()
        if progress == 1:
            return
        task = bar.add_task("Training", total=1)
        self._save()  # From now on, the folder is known to be this run's.
        batches = iter(self._batches())
        clock = saved_at = time.monotonic()
        while progress < 1:
            asked = time.monotonic()
            batch = next(batches)
            position.waiting += time.monotonic() - asked
            loss = self._step(batch, progress)
            position.seconds += (now := time.monotonic()) - clock
            clock = now

            progress = self._progress()
            bar.update(task, completed=progress)
            due = int(progress * self.recipe.validations) - len(position.history)
            if self.accelerator.is_main_process and (due or now - saved_at > SAVE_EVERY):
                if due:
                    position.history += [self._validate(loss.item())] * due
                    bar.console.print(REPORT.format(**position.history[-1]), highlight=False, soft_wrap=True)
                self._save()
                saved_at = now

    def _save(self) -> None:
        if self.accelerator.is_main_process:
            save_state(self.out / STATE, self.position, *self.saved)

    def _step(self, batch: Batch, progress: float) -> torch.Tensor:
        # Seeded by the step, so that a resumed run equals an unbroken one.
        torch.manual_seed(hash((self.recipe.seed, self.position.step, self.accelerator.process_index)))
        set_rate(self.optimisers, self.recipe.lr, progress)
        share = self.recipe.crop if progress < self.recipe.crop_until else 1
        loss = self.learn(batch, max(round(self.metadata.size * share / 32), 2) * 32)
        self.position.step += 1
        torch._foreach_lerp_(self.averaged, self.latest, 1 / (1 + AVERAGED_SHARE * self.position.step))
        return loss

    def _learn(self, batch: Batch, side: int) -> torch.Tensor:
        batch = Batch(*(torch.cat([tensor] * self.recipe.views) for tensor in batch.to(self.accelerator.device)))
        loss = self.objective(batch, side)
        loss.backward()
        nn.utils.clip_grad_norm_(self.objective.parameters(), 2.0)
        for optimiser in self.optimisers:
            optimiser.step()
            optimiser.zero_grad()
        return loss.detach()

    def _progress(self) -> float:
        epochs = self.position.step * self.views_a_step / len(self.corpus.train)
        minutes = self.position.seconds / 60
        progress = min(max(epochs / (self.recipe.epochs or math.inf), minutes / (self.recipe.minutes or math.inf)), 1)
        if self.accelerator.num_processes == 1:
            return progress
        # Clocks differ, and all processes must stop at the same step.
        return broadcast(torch.tensor(progress, dtype=torch.float64, device=self.accelerator.device)).item()

    def _batches(self) -> Iterable[Batch]:
        first = self.position.step * self.batch * self.accelerator.num_processes + self.accelerator.process_index
        priors = source_priors(self.corpus.train) if self.recipe.even_sources else {}
        stream = draw(self.corpus.train, self.recipe.rebalance, self.recipe.seed, priors)
        keys = itertools.islice(stream, first, None, self.accelerator.num_processes)
        recompress = 0.25 * self.recipe.distortion
        samples = Samples(
            self.corpus.train, self.metadata, recompress, self.recipe.detail, self.lessons, priors, self.recipe.paste
        )
        return self._loader(samples, keys, self.batch)

    def _loader(self, samples: Samples, keys: Iterator[tuple[int, int]], batch: int) -> Iterable[Batch]:
        on_gpu = self.accelerator.device.type == "cuda"
        return DataLoader(samples, batch, sampler=keys, num_workers=self.workers, pin_memory=on_gpu)

    def _validate(self, loss: float) -> dict[str, float | None]:
        """Score the averaged weights, and keep them if they are the best so far."""
        position, frames = self.position, self.corpus.val
        if not math.isfinite(loss):
            raise DataError("diverged", "The loss is no longer a number. Train again with a lower --lr.")
        keys = ((index, 0) for index in range(len(frames)))
        batches = self._loader(Samples(frames, self.metadata), keys, min(self.batch, 32))
        scored = score(self.average, batches, frames, quarters=self.corpus.task == "boxes")

        predictor = Predictor(copy.deepcopy(self.average).cpu(), self.metadata)
        calibrate(predictor, scored, self.recipe.target_recall)
        if all(frame.damaged for frame in self.corpus.train) and self.corpus.task == "classes":
            predictor.metadata = predictor.metadata.model_copy(update={"threshold": 0.0})  # No class is `normal`.
        auc = scored.mean_auc(predictor.probabilities(scored.logits))
        seen = position.step * self.views_a_step
        figures = {
            "epochs": round(seen / len(self.corpus.train), 1),
            "loss": round(loss, 4),
            "validation_auc": auc and round(auc, 4),
            "images_a_second": round(seen / position.seconds, 1),
            "share_waiting_for_data": round(position.waiting / position.seconds, 3),
        }
        if (auc or 0) >= position.best:
            position.best = auc or 0
            provenance = self.metadata.provenance | {"recipe": asdict(self.recipe)} | figures
            predictor.metadata = predictor.metadata.model_copy(update={"provenance": provenance})
            save_checkpoint(predictor, self.out / CHECKPOINT)
        return figures

    def _place(self, module: M) -> M:
        return module.to(self.accelerator.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
