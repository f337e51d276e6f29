"""The information plane: the three lemmas, and where measured privatizers lie in it."""

from collections.abc import Sequence
from itertools import cycle

from matplotlib.figure import Figure

from privatizer.theory import Bounds, Curve, MeasuredPoint, least_loss

_COLOURS = ("#111111", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")


def plot_bounds(bounds: Bounds, points: Sequence[MeasuredPoint] = (), title: str = "") -> Figure:
    """Plot what is leaked against what is lost. Points with one label share a marker."""
    figure = Figure(figsize=(7, 6), layout="constrained")
    axes = figure.add_subplot()
    information = bounds.information

    def kind(curve: Curve) -> str:
        if curve.kind == "estimate":
            return "estimate"
        assumed = information.source == "assumed"
        return "true limit if X determines U and S" if assumed else "true limit"

    # Lemmas 2 and 3 are straight, so they are drawn end to end whatever the budgets.
    ends = [0, float(least_loss(information, 0))]
    axes.fill_betweenx(ends, least_loss(information, ends), color="#d55e00", alpha=0.15, lw=0)
    label = f"Lemma 2: nothing lies below ({kind(bounds.floor)})"
    handles = axes.plot(least_loss(information, ends), ends, color="#d55e00", lw=2, label=label)
    label = f"Lemma 3: reached by erasing records ({kind(bounds.achievable)})"
    handles += axes.plot([information.kept, 0], [0, information.hidden], "--", c="0.3", label=label)

    *smaller, largest = sorted(bounds.sequence)
    best = bounds.sequence[largest]
    label = f"Lemma 1 at |Y| = {largest} ({kind(best)})"
    handles += axes.plot(best.lost, bounds.nats, ".-", c="#0072b2", zorder=3, label=label)
    if smaller:
        label = f"Lemma 1 at |Y| = {', '.join(map(str, smaller))} (estimate)"
        faint = [
            axes.plot(bounds.sequence[size].lost, bounds.nats, ":", c="#7fb8d8", label=label)[0]
            for size in smaller
        ]
        handles.append(faint[0])

    labels = dict.fromkeys(point.label for point in points)
    for label, marker, colour in zip(labels, cycle("oXs^Dv*"), cycle(_COLOURS)):
        lost, leaked = zip(*((p.lost, p.leaked) for p in points if p.label == label), strict=True)
        handles += axes.plot(lost, leaked, marker, c=colour, zorder=4, label=f"{label} (measured)")

    axes.set_xlabel("Lost about the kept attribute, I(U;X|Y), in nats")
    axes.set_ylabel("Leaked about the hidden attribute, I(S;Y), in nats")
    axes.set_title(title, parse_math=False)
    axes.grid(alpha=0.2)
    legend = figure.legend(handles=handles, loc="outside lower center", frameon=False)
    for text in legend.get_texts():
        text.set_parse_math(False)
    return figure
