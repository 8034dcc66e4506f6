"""All that a killed run needs to carry on, in one safetensors file."""

import json
from collections import defaultdict
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from torch import Tensor, nn
from torch.optim import Optimizer

from mdem.errors import DataError
from mdem_train.checkpoint import read_tensors, write_tensors

FORMAT_VERSION = 1
KEY = "mdem.run"


@dataclass
class Position:
    """How far a run has come."""

    fingerprint: str  # Of its data and settings.
    step: int = 0
    seconds: float = 0.0
    waiting: float = 0.0  # The part of `seconds` that was spent waiting for data.
    best: float = -1.0
    history: list[dict[str, Any]] = field(default_factory=list)  # One entry for each validation.
    format_version: int = FORMAT_VERSION


def save_state(path: Path, position: Position, modules: nn.Module, optimisers: list[Optimizer]) -> None:
    tensors = {f"modules/{name}": tensor for name, tensor in modules.state_dict().items()}
    for number, optimiser in enumerate(optimisers):
        for index, slots in optimiser.state_dict()["state"].items():
            tensors |= {f"{number}.{index}/{name}": tensor for name, tensor in slots.items()}
    write_tensors(tensors, {KEY: json.dumps(asdict(position))}, path)


def load_state(path: Path, fingerprint: str, modules: nn.Module, optimisers: list[Optimizer]) -> Position:
    tensors, entries = read_tensors(path)
    fields = json.loads(entries.get(KEY, "{}"))
    if (fields.get("format_version"), fields.get("fingerprint")) != (FORMAT_VERSION, fingerprint):
        checkpoint = path.with_name("model.safetensors")
        raise DataError(
            "other_run",
            f"{path.parent} holds a run with other data or settings, or of another release, and nothing in it was "
            "changed. Choose another --out."
            + (f" To go on from its weights, add --init {checkpoint}." if checkpoint.exists() else ""),
        )
    parts: dict[str, dict[str, Tensor]] = defaultdict(dict)
    for key, tensor in tensors.items():
        part, name = key.split("/", 1)
        parts[part][name] = tensor
    modules.load_state_dict(parts.pop("modules"))
    for number, optimiser in enumerate(optimisers):
        state = {int(key.partition(".")[2]): slots for key, slots in parts.items() if key.startswith(f"{number}.")}
        optimiser.load_state_dict(optimiser.state_dict() | {"state": state})
    return Position(**fields)
