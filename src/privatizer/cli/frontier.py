"""`privatizer frontier`."""

from typing import Annotated

from typer import Option

import privatizer
from privatizer.cli import options as o


def frontier(
    data: o.Data,
    keep: o.Keep,
    hide: o.Hide,
    output: o.Output,
    method: Annotated[list[str] | None, Option(help="A method to plot. Repeats.")] = None,
    budget: Annotated[list[float] | None, Option(help="A budget to try. Repeats.")] = None,
    labels: o.Labels = None,
    group: o.Group = None,
    ignore: o.Ignore = None,
    columns: o.Columns = None,
    retain: o.Retain = 0.0,
    backbone: o.Backbone = None,
    image_size: o.ImageSize = None,
    bins: o.Bins = None,
    merge: o.Merge = None,
    epochs: o.Epochs = None,
    seed: o.Seed = 0,
) -> None:
    """Plot the trade-off over budgets and methods, beside simple baselines."""
    from privatizer.data.sources import open_source
    from privatizer.data.writers import plain
    from privatizer.tradeoff import BUDGETS

    found = privatizer.frontier(
        open_source(data, labels, o.names(columns)), keep, sensitive_features=hide, groups=group,
        methods=method or ["code"], budgets=budget or BUDGETS, output=output, ignore=ignore or (),
        retain=retain, backbone=backbone, image_size=image_size, epochs=epochs, random_state=seed,
        verbose=True, **o.classes(hide, bins, merge),
    )  # fmt: skip
    for p in found.points:
        proved = "" if p.certified is None else f" (proved at most {p.certified:.1%})"
        figures = f"{p.kept} {p.accuracy:.1%}  {p.hidden} {p.attack:.1%}{proved}"
        print(plain(f"{f'{p.method} {p.setting}':<26}{figures}  {p.verdict or ''}".rstrip()))
    print(f"\nPlot: {output / 'frontier.png'}")
