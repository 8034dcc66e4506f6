"""The paper's ablation: its network with and without MDFF and DDE, each trained by `mdem train` and then scored."""

import shutil
import subprocess
import sys
from pathlib import Path
from typing import Annotated

import typer

from mdem.parallel import ordered_map
from mdem_train.evaluation.results import Evaluation
from mdem_train.evaluation.run import JSON_NAME
from mdem_train.recipes.figures import CHINESE
from mdem_train.recipes.tiles import cut_tiles
from mdem_train.training.run import MODEL

VARIANTS = {"both": [], "baseline": ["--no-mdff", "--no-dde"], "mdff": ["--no-dde"], "dde": ["--no-mdff"]}
EPOCHS = {"tiles": 20, "closeups": 50}
HELD_OUT = 4  # One close-up photo in so many is for validation.


def main(
    data: Annotated[Path, typer.Argument(help="The folder with roads/ and closeups/.")],
    out: Path = Path("runs/ablation"),
    variant: Annotated[list[str] | None, typer.Option(help=f"Only these, of: {', '.join(VARIANTS)}.")] = None,
    jobs: Annotated[int, typer.Option(help="Runs at a time. One alone does not fill a large GPU.")] = 1,
) -> None:
    """Train each variant on the tiles and on the close-ups, and print a table. It carries on after a kill."""
    tasks = write_tasks(data, out)
    runs = [(task, name) for name in variant or VARIANTS for task in tasks]
    evaluations = list(ordered_map(lambda run: train_and_score(*run), runs, jobs))
    print("| Task | Variant | Detection AUC | Detection F1 | Accuracy |\n|---|---|---|---|---|")
    for (task, name), evaluation in zip(runs, evaluations, strict=True):
        [scores] = (result.scores for result in evaluation.data_sets.values() if result.scores)
        figures = scores.detection["auc"], scores.detection["f1_weighted"], scores.classification["accuracy"]
        print(f"| {task.name} | {name} |", *(f"{each.value:.3f} |" for each in figures))


def write_tasks(data: Path, out: Path) -> list[Path]:
    """Write the two tasks as class folders under train/ and val/."""
    for split in ("train", "val"):
        cut_tiles(out / "tiles" / split, [data / "roads" / camera / f"{split}.json" for camera in CHINESE])
    split_by_photo(data / "closeups", out / "closeups")
    return [out / "tiles", out / "closeups"]


def split_by_photo(squares: Path, out: Path) -> None:
    """Copy CLASS/PHOTO_X_Y files so that all the squares of one photo are on one side of the split."""
    photos = {path: path.stem.rsplit("_", 2)[0] for path in squares.glob("*/*")}
    held_out = set(sorted(set(photos.values()))[::HELD_OUT])
    for path, photo in photos.items():
        folder = out / ("val" if photo in held_out else "train") / path.parent.name
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, folder)


def train_and_score(task: Path, variant: str) -> Evaluation:
    """Run `mdem train` and `mdem evaluate` in a folder beside `task`."""
    out, mdem = task.with_name(f"{task.name}-{variant}"), (sys.executable, "-m", "mdem")
    if not (out / JSON_NAME).exists():
        options = ["--preset", "paper", "--epochs", str(EPOCHS[task.name]), *VARIANTS[variant]]
        subprocess.run([*mdem, "train", task, *options, "--out", out], check=True)
        subprocess.run([*mdem, "evaluate", task, "--model", out / MODEL, "--out", out], check=True)
    return Evaluation.model_validate_json((out / JSON_NAME).read_bytes())


if __name__ == "__main__":
    typer.run(main)
