"""The training loop. Accelerate provides the device, mixed precision and DDP."""

import copy
import itertools
import math
import time
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

import torch
from accelerate import Accelerator
from accelerate.utils import broadcast
from rich.progress import Progress
from torch import nn
from torch.optim.swa_utils import get_ema_multi_avg_fn
from torch.utils.data import DataLoader

from mdem.errors import DataError
from mdem_train.checkpoint import save_checkpoint
from mdem_train.network.backbones import TimmBackbone
from mdem_train.predictor import Predictor
from mdem_train.training.calibration import calibrate
from mdem_train.training.devices import cpu, cuda
from mdem_train.training.objectives import Objective
from mdem_train.training.optimiser import make_optimiser, set_rate
from mdem_train.training.samples import Batch, Samples
from mdem_train.training.state import Position, load_state, save_state
from mdem_train.training.validation import predict

CHECKPOINT, STATE = "model.safetensors", "state.safetensors"
SAVE_EVERY = 60  # Seconds.
AVERAGED_SHARE = 0.05  # The weights that are kept are an average over about this share of the steps so far.
REPORT = (
    "Epoch {epochs:g}: loss {loss}, validation AUC {validation_auc}, {images_a_second:g} images/s, "
    "{share_waiting_for_data:.0%} waiting for data"
)


class Trainer:
    """Leaves the best weights, calibrated, in `out / CHECKPOINT`. Carries on from `out / STATE` if that exists.

    `objective` holds the network of `start`, and the recipe. `fingerprint` tells this run's state from another's.
    """

    def __init__(
        self,
        start: Predictor,
        objective: Objective,
        *,
        training: Samples,
        validation: Samples,
        out: Path,
        fingerprint: str,
        accelerator: Accelerator,
        workers: int,
    ) -> None:
        self.start, self.recipe, self.training, self.validation = start, objective.recipe, training, validation
        self.out, self.accelerator, self.workers = out, accelerator, workers
        self.batch = min(self.recipe.batch, max(len(training.frames), 2))
        self.views_a_step = self.batch * self.recipe.views * accelerator.num_processes

        objective.to(accelerator.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.network = network = objective.network.train()
        self.average = copy.deepcopy(network).eval()
        frozen = {"none": nn.Identity(), "backbone": network.backbone, "all": network}[self.recipe.freeze_norms]
        for module in frozen.modules():
            if isinstance(module, nn.BatchNorm2d):
                module.eval()
        if isinstance(network.backbone, TimmBackbone):
            network.backbone.freeze(self.recipe.freeze_stride)
        self.optimiser = make_optimiser(network, self.recipe)

        self.saved = nn.ModuleDict({"latest": network, "average": self.average}), self.optimiser
        resumed = (out / STATE).exists()
        self.position = load_state(out / STATE, fingerprint, *self.saved) if resumed else Position(fingerprint)
        self.objective = accelerator.prepare(objective)
        self.averaged, self.latest = (
            [tensor for tensor in each.state_dict().values() if tensor.is_floating_point()]
            for each in (self.average, network)
        )

    def run(self, bar: Progress) -> None:
        position = self.position
        progress = self._progress()
        if progress == 1:
            return
        task = bar.add_task("Training", total=1)
        self._save()  # From now on, the folder is known to be this run's.
        self._speed_up()
        batches = self._batches()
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

    def _speed_up(self) -> None:
        if self.accelerator.device.type == "cpu":
            cpu.speed_up(self.objective)
        elif self.accelerator.num_processes == 1:
            with self.accelerator.autocast():
                cuda.speed_up(self.network, self.views_a_step, {self._side(0), self._side(1)})

    def _save(self) -> None:
        if self.accelerator.is_main_process:
            save_state(self.out / STATE, self.position, *self.saved)

    def _step(self, batch: Batch, progress: float) -> torch.Tensor:
        # Seeded by the step, so that a resumed run equals an unbroken one.
        torch.manual_seed(hash((self.recipe.seed, self.position.step, self.accelerator.process_index)))
        set_rate(self.optimiser, self.recipe.lr, progress)
        loss = self.objective(batch.to(self.accelerator.device), self._side(progress))
        loss.backward()
        nn.utils.clip_grad_norm_(self.network.parameters(), 2.0)
        self.optimiser.step()
        self.optimiser.zero_grad()
        self.position.step += 1
        decay = 1 - 1 / (1 + AVERAGED_SHARE * self.position.step)
        get_ema_multi_avg_fn(decay)(self.averaged, self.latest, None)
        return loss.detach()

    def _side(self, progress: float) -> int:
        share = self.recipe.crop if progress < self.recipe.crop_until else 1
        return max(round(self.start.metadata.size * share / 32), 2) * 32

    def _progress(self) -> float:
        epochs = self.position.step * self.views_a_step / len(self.training.frames)
        minutes = self.position.seconds / 60
        progress = min(max(epochs / (self.recipe.epochs or math.inf), minutes / (self.recipe.minutes or math.inf)), 1)
        if self.accelerator.num_processes == 1:
            return progress
        # Clocks differ, and all processes must stop at the same step.
        return broadcast(torch.tensor(progress, dtype=torch.float64, device=self.accelerator.device)).item()

    def _batches(self) -> Iterator[Batch]:
        first = self.position.step * self.batch * self.accelerator.num_processes + self.accelerator.process_index
        keys = itertools.islice(self.training.shuffled(self.recipe.seed), first, None, self.accelerator.num_processes)
        on_gpu = self.accelerator.device.type == "cuda"
        return iter(DataLoader(self.training, self.batch, sampler=keys, num_workers=self.workers, pin_memory=on_gpu))

    def _validate(self, loss: float) -> dict[str, float | None]:
        """Score the averaged weights, and keep them if they are the best so far."""
        position, boxes = self.position, self.start.metadata.task == "boxes"
        if not math.isfinite(loss):
            raise DataError("diverged", "The loss is no longer a number. Train again with a lower --lr.")
        predictions = predict(self.average, self.validation, quarters=boxes, workers=self.workers)

        predictor = self.start.with_network(copy.deepcopy(self.average).cpu())
        calibrate(predictor, predictions, self.recipe.target_recall)
        if not boxes and all(frame.damaged for frame in self.training.frames):
            predictor.metadata = predictor.metadata.model_copy(update={"threshold": 0.0})  # No class is `normal`.
        auc = predictions.mean_auc(predictor.probabilities(predictions.logits))
        seen = position.step * self.views_a_step
        figures = {
            "epochs": round(seen / len(self.training.frames), 1),
            "loss": round(loss, 4),
            "validation_auc": auc and round(auc, 4),
            "images_a_second": round(seen / position.seconds, 1),
            "share_waiting_for_data": round(position.waiting / position.seconds, 3),
        }
        if (auc or 0) >= position.best:
            position.best = auc or 0
            provenance = self.start.metadata.provenance | {"recipe": asdict(self.recipe)} | figures
            predictor.metadata = predictor.metadata.model_copy(update={"provenance": provenance})
            save_checkpoint(predictor, self.out / CHECKPOINT)
        return figures
