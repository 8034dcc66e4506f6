"""An evaluation as a table in the terminal."""

from collections import Counter

from rich import box
from rich.console import Console
from rich.markup import escape
from rich.table import Table

from mdem_train.evaluation.measures import Figure
from mdem_train.evaluation.results import TITLES, DataSetResult, Evaluation

FEW_GROUPS = 10
TITLE_WIDTH, CELL_WIDTH = 27, 20


def print_evaluation(evaluation: Evaluation, console: Console) -> None:
    model = evaluation.model
    console.print(
        f"[bold]{escape(model.model)}[/] on {model.device}, threshold {evaluation.threshold:.3g}, "
        f"tiles {evaluation.tiles}, with 95% intervals"
    )
    results = list(evaluation.data_sets.items())
    side_by_side = max(1, (console.width - TITLE_WIDTH) // CELL_WIDTH)
    for start in range(0, len(results), side_by_side):
        console.print(_table(dict(results[start : start + side_by_side])))
    for name, result in results:
        for caveat in caveats(result):
            console.print(f"[yellow]{escape(name)}:[/] {escape(caveat)}")


def caveats(result: DataSetResult) -> list[str]:
    """What a reader must know to judge one data set's figures."""
    notes = []
    if refused := result.refused:
        causes = ", ".join(f"{count} {code}" for code, count in Counter(r.code for r in refused).most_common())
        total = len(refused) + (result.scores.frames if result.scores else 0)
        notes.append(
            f"{len(refused)} of {total} frames were refused ({causes}), and are in no figure. "
            f"{sum(r.damaged for r in refused)} of them are labelled as damaged."
        )
    if result.foreign_types:
        notes.append(f"Types that the model does not have count for detection only: {', '.join(result.foreign_types)}.")
    if scores := result.scores:
        if scores.damaged == scores.frames:
            notes.append("No frame is undamaged, so false alarms cannot be counted.")
        if scores.groups < FEW_GROUPS:
            notes.append(f"The frames fall into too few groups ({scores.groups}) for intervals that can be trusted.")
    return notes


def _table(results: dict[str, DataSetResult]) -> Table:
    table = Table("", *map(escape, results), box=box.SIMPLE_HEAD, collapse_padding=True)
    scores = [result.scores for result in results.values()]
    table.add_row("Split", *(result.split or "all frames" for result in results.values()))
    table.add_row("Frames judged", *(f"{s.frames:,} ({s.damaged:,} damaged)" if s else "0" for s in scores))
    table.add_row("Frames refused", *(f"{len(result.refused):,}" for result in results.values()))
    for section, titles in TITLES.items():
        columns: list[dict[str, Figure]] = [getattr(s, section) if s else {} for s in scores]
        if any(columns):
            table.add_section()
            table.add_row(section.capitalize(), style="bold")
        for name, title in titles.items():
            if any(name in figures for figures in columns):
                table.add_row(title, *(_cell(figures.get(name)) for figures in columns))
    return table


def _cell(figure: Figure | None) -> str:
    if figure is None:
        return "[dim]–[/]"
    return f"{figure.value:.3f}" + ("" if figure.low is None else f" [dim]{figure.low:.3f}–{figure.high:.3f}[/]")
