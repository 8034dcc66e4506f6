"""`mdem evaluate`: from data and a model to a table, a JSON file and a report."""

import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from rich.console import Console

from mdem import Inspector
from mdem.errors import DataError
from mdem.metadata import Metadata
from mdem.settings import DEFAULT_TILES, Device, check_threshold, check_tiles
from mdem_train.data.corpus import load_for_scoring
from mdem_train.data.frames import DataSet, LeftOut
from mdem_train.data.layout import printable
from mdem_train.data.names import name_key
from mdem_train.data.summary import print_left_out
from mdem_train.evaluation import report
from mdem_train.evaluation.answers import Answers
from mdem_train.evaluation.console import print_evaluation
from mdem_train.evaluation.measures import measure
from mdem_train.evaluation.mistakes import worst_mistakes
from mdem_train.evaluation.results import DataSetResult, Evaluation, Refusal
from mdem_train.evaluation.scoring import score

JSON_NAME = "evaluation.json"
REPORT_NAME = "evaluation.html"
RESAMPLES = 1000


def evaluate(
    paths: Sequence[Path],
    model: Path | None = None,
    out: Path | None = None,
    *,
    device: Device = "auto",
    tiles: int = DEFAULT_TILES,
    threshold: float | None = None,
    undamaged: str | None = None,
    console: Console | None = None,
) -> Evaluation:
    """Score a model, by default the shipped one, on each data set under `paths`, and print the figures.

    A data set with a validation split is scored on that, and any other on all its frames. With `out`, the JSON file
    and the report are written to that folder.
    """
    console = console or Console(highlight=False)
    check_tiles(tiles)
    changes = {} if threshold is None else {"threshold": check_threshold(threshold)}
    left_out: list[LeftOut] = []
    sets = load_for_scoring(paths, undamaged, left_out)
    results, pictures = {}, {}
    with Inspector(model, device) as inspector:
        if out is not None:
            _make_folder(out)
        metadata = inspector.metadata.model_copy(update=changes)
        for data in sets:
            name = data.frames[0].source
            results[name], pictures[name] = _one_set(data, inspector, metadata, tiles, out is not None, console)
        info = inspector.info()

    reasons = defaultdict(list)
    for item in left_out:
        reasons[item.reason].append(printable(item.path))
    evaluation = Evaluation(
        model=info, threshold=metadata.threshold, tiles=tiles, resamples=RESAMPLES, data_sets=results, left_out=reasons
    )
    if out is not None:
        (out / JSON_NAME).write_text(evaluation.model_dump_json(indent=2) + "\n", "utf-8")
        (out / REPORT_NAME).write_text(report.render(evaluation, pictures), "utf-8")
    print_evaluation(evaluation, console)
    print_left_out(left_out, console)
    if out is not None:
        console.print(printable(f"Wrote {out / REPORT_NAME} and {out / JSON_NAME}"), markup=False, soft_wrap=True)
    return evaluation


def _make_folder(out: Path) -> None:
    """Before the scoring, which can take long."""
    try:
        out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise DataError("bad_output", f"The folder {out} cannot be made: {error.strerror}.") from error
    if not os.access(out, os.W_OK):
        raise DataError("bad_output", f"The folder {out} cannot be written to. Choose another.")


def _one_set(
    data: DataSet, inspector: Inspector, metadata: Metadata, tiles: int, illustrate: bool, console: Console
) -> tuple[DataSetResult, report.Pictures | None]:
    scored = score(inspector, data.for_scoring, tiles, console)
    labelled = {name for frame in data.for_scoring for name in frame.types}
    result = DataSetResult(
        path=printable(data.root),
        split=data.held_out,
        scores=None,
        foreign_types=sorted(name for name in labelled if name_key(name) not in map(name_key, metadata.types)),
        refused=[
            Refusal(path=printable(frame.path), damaged=frame.damaged, code=error.code, detail=error.detail)
            for frame, error in scored.refused
        ],
        mistakes=[],
    )
    if not scored.frames:
        return result, None
    answers = Answers(scored.frames, scored.probabilities, metadata)
    mistakes = worst_mistakes(scored.frames, answers)
    result.scores = measure(scored.frames, scored.probabilities, metadata, peaks=scored.peaks, resamples=RESAMPLES)
    result.mistakes = [mistake for _, mistake in mistakes]
    return result, report.illustrate(answers, mistakes, inspector, tiles) if illustrate else None
