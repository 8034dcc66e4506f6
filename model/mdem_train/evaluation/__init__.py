"""Scores a model on labelled images. docs/evaluation.md defines the figures."""

from mdem_train.evaluation.answers import peak_hits
from mdem_train.evaluation.measures import Figure, Scores, measure, measure_sources

__all__ = ["Figure", "Scores", "measure", "measure_sources", "peak_hits"]
