"""The weights that a run starts from, with one output for each of its data's types."""

from dataclasses import replace
from pathlib import Path

import torch
from torch.utils.data import DataLoader

from mdem.errors import OptionError
from mdem.metadata import Metadata
from mdem_train.checkpoint import load_checkpoint
from mdem_train.data import Corpus, name_key
from mdem_train.network import MDEM, Config
from mdem_train.predictor import Predictor
from mdem_train.training.samples import Samples
from mdem_train.training.validation import score

PROBE_FRAMES = 120


def fresh(config: Config, corpus: Corpus, name: str, seed: int) -> Predictor:
    """New weights, but for a timm stem's, which are downloaded."""
    torch.manual_seed(seed)
    if corpus.task == "boxes":
        config = replace(config, head="cells")
    network = MDEM(config, 1 + len(corpus.types), pretrained=True)
    return Predictor(network, _metadata(corpus, name, config.size, config.stem or "nothing"))


def from_checkpoint(path: Path, corpus: Corpus, name: str, size: int | None = None) -> Predictor:
    """A checkpoint's weights. Each of the corpus's types starts as the old type that it is most like."""
    old = load_checkpoint(path)
    config = replace(old.network.config, size=size or old.metadata.size)
    if corpus.task == "boxes" and config.head != "cells":
        raise OptionError(
            "bad_init", f"{path} has no head for boxes, as it was trained on class folders. Use --init none."
        )
    metadata = _metadata(corpus, name, config.size, old.metadata.name)
    rows = [0, *_likest_outputs(old, corpus, metadata)]
    weights = old.network.state_dict()
    network = MDEM(config, len(rows))
    network.load_state_dict(weights | {key: weights[key][rows] for key in ("head.fc.weight", "head.fc.bias")})
    return Predictor(network, metadata)


def _likest_outputs(old: Predictor, corpus: Corpus, metadata: Metadata) -> list[int]:
    """By name. For other names, the output that stands out most on that type's training frames."""
    by_name = {name_key(name): output for output, name in enumerate(old.metadata.types, start=1)}
    if all(name_key(name) in by_name for name in corpus.types):
        return [by_name[name_key(name)] for name in corpus.types]

    frames = []
    for name in corpus.types:
        examples = [frame for frame in corpus.train if name in frame.types]
        frames += examples[:: 1 + len(examples) * len(corpus.types) // PROBE_FRAMES]
    batches = DataLoader(Samples(frames, metadata), 8, sampler=[(index, 0) for index in range(len(frames))])
    scored = score(old.network, batches, frames, quarters=False)
    probabilities = old.probabilities(scored.logits)[:, 1:]
    likest = 1 + ((scored.labels[:, 1:] == 1).float().T @ probabilities).argmax(1)
    return [by_name.get(name_key(name), output) for name, output in zip(corpus.types, likest.tolist(), strict=True)]


def _metadata(corpus: Corpus, name: str, size: int, origin: str) -> Metadata:
    sources = sorted({frame.source for frame in corpus.train})
    return Metadata(
        name=name,
        task=corpus.task,
        types=corpus.types,
        size=size,
        threshold=0.5,
        type_thresholds=dict.fromkeys(corpus.types, 0.5),
        provenance={
            "started_from": origin,
            "training_frames": {source: sum(frame.source == source for frame in corpus.train) for source in sources},
            "validation_frames": len(corpus.val),
        },
    )
