"""What `mdem train` does: chooses the start and the recipe, trains, exports, and compares old and new."""

import shlex
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import timm
from rich.console import Console

from mdem.errors import OptionError
from mdem.metadata import SHIPPED_CHECKPOINT, SHIPPED_MODEL
from mdem.settings import Device
from mdem_train.checkpoint import load_checkpoint
from mdem_train.data import Corpus, load_corpus, print_summary
from mdem_train.evaluation import print_comparison
from mdem_train.export import export
from mdem_train.network import PRESETS
from mdem_train.predictor import Predictor
from mdem_train.training.recipe import FINE_TUNE, LITE, PAPER, Recipe
from mdem_train.training.run import MODEL, make_accelerator, train
from mdem_train.training.start import fresh, from_checkpoint


@dataclass(frozen=True)
class Job:
    preset: str
    init: str | None
    size: int | None
    mdff: bool
    dde: bool
    changes: Mapping[str, Any]  # To the recipe.

    def __post_init__(self) -> None:
        if self.size and self.size % 32:
            raise OptionError("bad_size", f"--size must be a multiple of 32, such as {self.size // 32 * 32}.")
        if self.checkpoint and not (self.mdff and self.dde):
            raise OptionError("bad_init", "A checkpoint has its blocks already. To leave some out, add --init none.")
        if self.init == "mambaout" and self.preset != "paper":
            raise OptionError("bad_init", "MambaOut's weights fit only --preset paper.")

    @property
    def checkpoint(self) -> Path | None:
        if self.init is None:
            return SHIPPED_CHECKPOINT if self.preset == "lite" else None
        return None if self.init in ("none", "mambaout") else Path(self.init)

    @property
    def recipe(self) -> Recipe:
        recipe = PAPER if self.preset == "paper" else FINE_TUNE if self.checkpoint else LITE
        if "minutes" in self.changes:
            recipe = replace(recipe, epochs=None)  # A time budget alone is used in full.
        return replace(recipe, **self.changes)

    def run(self, data: Sequence[Path], val: Sequence[Path], undamaged: str | None, out: Path, device: Device) -> None:
        accelerator = make_accelerator(device)
        console = Console(markup=False, highlight=False, soft_wrap=True)
        corpus = load_corpus(data, val=val, undamaged=undamaged, seed=self.recipe.seed)
        if accelerator.is_main_process:
            print_summary(corpus)
            console.print(f"Training on {accelerator.num_processes} × {accelerator.device.type}.")
        best = train(self._start(corpus, f"mdem-{out.resolve().name}"), corpus, self.recipe, out, device=device)
        accelerator.end_training()
        if not accelerator.is_main_process:
            return
        with console.status("Exporting"):
            export(load_checkpoint(best), out / MODEL)
        self._compare(corpus, out / MODEL)
        console.print(f"Wrote {out / MODEL}. To serve it:\n\n    mdem serve --model {shlex.quote(str(out / MODEL))}\n")

    def _start(self, corpus: Corpus, name: str) -> Predictor:
        if self.checkpoint:
            return from_checkpoint(self.checkpoint, corpus, name, self.size)
        config = PRESETS[self.preset]
        config = replace(config, size=self.size or config.size, mdff=self.mdff, dde=self.dde)
        start = fresh(config, corpus, name, self.recipe.seed)
        if self.init == "mambaout":
            start.network.copy_gated_blocks(timm.create_model("mambaout_femto.in1k", pretrained=True))
        return start

    def _compare(self, corpus: Corpus, new: Path) -> None:
        """The old model is the one that the run started from, or else the shipped one."""
        with tempfile.TemporaryDirectory() as folder:
            old = SHIPPED_MODEL
            if self.checkpoint and self.checkpoint != SHIPPED_CHECKPOINT:
                export(load_checkpoint(self.checkpoint), old := Path(folder, MODEL))
            print_comparison(corpus.val, old, new, device="cpu")
