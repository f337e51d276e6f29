"""Exact errors for Gaussian mixtures, and the information limits of the trade-off."""

from privatizer.theory.bounds import (
    ERASED,
    Bounds,
    Curve,
    MeasuredPoint,
    erasure_channel,
    erasure_loss,
    least_loss,
    tradeoff_bounds,
)
from privatizer.theory.gaussian import PAPER_MIXTURE, Errors, GaussianMixture, best_map, errors
from privatizer.theory.information import (
    Information,
    contingency_table,
    entropy,
    mutual_information,
)

__all__ = [
    "ERASED",
    "PAPER_MIXTURE",
    "Bounds",
    "Curve",
    "Errors",
    "GaussianMixture",
    "Information",
    "MeasuredPoint",
    "best_map",
    "contingency_table",
    "entropy",
    "erasure_channel",
    "erasure_loss",
    "errors",
    "least_loss",
    "mutual_information",
    "tradeoff_bounds",
]
