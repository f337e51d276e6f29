"""`privatizer bounds`."""

from pathlib import Path
from typing import Annotated

from typer import Option

import privatizer
from privatizer.cli import options as o


def bounds(
    data: o.Data,
    keep: Annotated[list[str], Option(metavar="COL", help="The attribute to keep.")],
    hide: Annotated[list[str], Option(metavar="COL", help="The attribute to hide.")],
    labels: o.Labels = None,
    group: o.Group = None,
    table: Annotated[
        bool, Option("--table", help="DATA holds counts: kept classes down, hidden ones across.")
    ] = False,
    model: Annotated[
        list[Path] | None, Option(help="A fitted model to measure on DATA. Repeats.")
    ] = None,
    max_leak: o.MaxLeak = 0.05,
    ignore: o.Ignore = None,
    columns: o.Columns = None,
    image_size: o.ImageSize = None,
    bins: o.Bins = None,
    merge: o.Merge = None,
    seed: o.Seed = 0,
    output: o.MaybeOutput = None,
    json: o.Json = False,
) -> None:
    """Say what any release must lose of one attribute in order to hide another."""
    from privatizer.data.sources import open_source
    from privatizer.data.writers import plain

    found = privatizer.bounds(
        open_source(data, labels, o.names(columns)), keep, sensitive_features=hide, groups=group,
        table=table, models=model or (), output=output, max_leak=max_leak, ignore=ignore or (),
        image_size=image_size, random_state=seed, verbose=True, **o.classes(hide, bins, merge),
    )  # fmt: skip
    print(found.model_dump_json(indent=1) if json else plain(str(found)))
    if output and not json:
        print(f"\nPlot: {output / 'bounds.png'}")
