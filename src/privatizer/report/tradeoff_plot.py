"""The trade-off: what an attacker reads against what the service reads."""

from collections.abc import Sequence
from itertools import cycle
from typing import NamedTuple

from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.ticker import PercentFormatter

LEGEND_LETTERS = 110
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#111111", "#777777")


class Point(NamedTuple):
    attack: float
    accuracy: float
    attack_error: float = 0.0
    accuracy_error: float = 0.0
    """Half the length of an error bar."""
    note: str = ""
    """Written beside the point, such as its λ."""


class Series(NamedTuple):
    """One method's points, joined in this order. A baseline has just one."""

    label: str
    points: Sequence[Point]
    marked: bool = True
    """False for a curve, drawn as a line alone."""
    joined: bool = True


def plot_tradeoff(
    series: Sequence[Series],
    *,
    hidden: str,
    kept: str,
    guess: float | None = None,
    max_leak: float | None = None,
    kept_guess: float | None = None,
    title: str = "",
) -> Figure:
    """Top left is best. `guess` is the attacker's, and the budget lies `max_leak` beyond it."""
    figure = Figure(figsize=(7.5, 5.6), layout="constrained")
    axes, handles = figure.add_subplot(), []
    for one, colour, marker in zip(series, cycle(_COLOURS), cycle("osD^vPX"), strict=False):
        x, y, x_error, y_error, notes = zip(*one.points, strict=True)
        axes.errorbar(x, y, y_error, x_error, fmt="none", ecolor=colour, elinewidth=0.8, alpha=0.5)
        handles += axes.plot(
            x, y, color=colour, label=one.label, marker=marker if one.marked else "",
            linestyle="-" if one.joined and len(x) > 1 else "", linewidth=1.4,
            markersize=6 if len(x) > 1 else 8, markeredgecolor="white", markeredgewidth=0.5,
        )  # fmt: skip
        for note, *place in zip(notes, x, y, strict=True):
            axes.annotate(note, tuple(place), (4, 4), textcoords="offset points", size=7, c=colour)
    if guess is not None:
        axes.update_datalim([(guess, 0)], updatey=False)
        handles.append(axes.axvline(guess, c="0.45", ls=":", lw=1, label="guessing"))
        if max_leak is not None:
            label = f"budget: a leak of {max_leak:g}"
            handles.append(axes.axvline(guess + max_leak, c="0.25", ls="--", lw=1, label=label))
    if kept_guess is not None:
        axes.axhline(kept_guess, c="0.45", ls=":", lw=1)
    axes.set_xlabel(f"Attacker's balanced accuracy for {hidden} (lower is better)")
    axes.set_ylabel(f"Accuracy for {kept} (higher is better)")
    axes.set_title(title)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    axes.grid(alpha=0.2)
    axes.spines[["top", "right"]].set_visible(False)
    longest = max((len(one.label) for one in series), default=0)
    columns = max(1, min(3, LEGEND_LETTERS // (longest + 8)))
    figure.legend(
        handles=handles, loc="outside lower center", ncols=columns, frameon=False, fontsize=9
    )
    for text in figure.findobj(Text):
        text.set_parse_math(False)
    return figure
