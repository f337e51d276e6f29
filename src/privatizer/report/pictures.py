"""What the report's pictures show. Where classes are too many to draw, the worst are chosen."""

from dataclasses import dataclass

import numpy as np

from privatizer.evidence.results import ClassExposure, HiddenEvidence

MOST_ROWS = 12
MOST_HISTOGRAMS = 8
BAR_WIDTH = 0.8


@dataclass(frozen=True)
class Histogram:
    """One class's shares as SVG paths, one unit wide for each bin and 100 high."""

    name: str
    whole: str
    shared: str
    """The part that the mean class has too."""
    excess: float
    """The share of the class that lies above the mean class: their total variation distance."""


@dataclass(frozen=True)
class Overlap:
    bins: int
    mean: str
    histograms: list[Histogram]


def overlap(hidden: HiddenEvidence) -> Overlap | None:
    """The classes that differ most from the mean class. None with fewer than two to compare."""
    tested = [
        (group.name, row)
        for group, row in zip(hidden.classes, hidden.overlap, strict=False)
        if any(row)
    ]
    if len(tested) < 2:
        return None
    shares = np.array([row for _, row in tested])
    mean = shares.mean(0)
    excess = (shares - mean).clip(min=0).sum(1)
    chosen = np.argsort(-excess.round(4), kind="stable")[:MOST_HISTOGRAMS]
    top = shares[chosen].max(initial=mean.max())
    histograms = [
        Histogram(
            tested[s][0], _bars(shares[s] / top), _bars(shares[s].clip(max=mean) / top), excess[s]
        )
        for s in chosen
    ]
    return Overlap(len(mean), _bars(mean / top), histograms)


def by_exposure(hidden: HiddenEvidence) -> list[ClassExposure]:
    """The tested classes, the most surely exposed first: luck in a tiny class hides no other."""
    ranked = [(-c.exposure.low, i) for i, c in enumerate(hidden.classes) if c.exposure]
    return [hidden.classes[i] for _, i in sorted(ranked)]


def _bars(heights: np.ndarray) -> str:
    margin = (1 - BAR_WIDTH) / 2
    return "".join(
        f"M{i + margin:g} 100v-{100 * height:.1f}h{BAR_WIDTH}V100z"
        for i, height in enumerate(heights)
        if height > 0
    )
