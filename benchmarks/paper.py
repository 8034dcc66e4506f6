"""The paper's network, with random weights, which take the same time as trained ones."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from mdem.metadata import Metadata

if TYPE_CHECKING:
    from mdem_train.network import MDEM

CACHE = Path(__file__).resolve().parents[1] / "build/benchmarks"
TYPES = ("longitudinal_crack", "transverse_crack", "alligator_crack", "pothole", "repair")


def paper_network(*, grid_sample: bool) -> "MDEM":
    from mdem_train.network import MDEM, PRESETS

    return MDEM(replace(PRESETS["paper"], grid_sample=grid_sample), outputs=1 + len(TYPES)).eval()


def paper_file(*, grid_sample: bool) -> Path:
    """The ONNX file. Exporting it takes minutes, so it is kept in build/benchmarks."""
    path = CACHE / ("paper-grid-sample.onnx" if grid_sample else "paper.onnx")
    if not path.exists():
        from mdem_train.export import export
        from mdem_train.predictor import Predictor

        network = paper_network(grid_sample=grid_sample)
        metadata = Metadata(
            name="paper", task="classes", types=TYPES, size=network.config.size, threshold=0.5, type_thresholds={}
        )
        export(Predictor(network, metadata), path)
    return path
