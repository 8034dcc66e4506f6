"""Scores a model on labelled images. docs/evaluation.md defines the figures."""

from mdem_train.evaluation.answers import peak_hits
from mdem_train.evaluation.comparison import print_comparison
from mdem_train.evaluation.measures import Figure, Scores, measure, measure_sources
from mdem_train.evaluation.results import Evaluation
from mdem_train.evaluation.run import evaluate

__all__ = ["Evaluation", "Figure", "Scores", "evaluate", "measure", "measure_sources", "peak_hits", "print_comparison"]
