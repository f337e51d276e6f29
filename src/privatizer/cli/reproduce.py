"""`reproduce`: a paper's table or figure."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from privatizer import papers

NAMES = "; ".join(f"{name} ({entry.shows})" for name, entry in papers.EXPERIMENTS.items())


def reproduce(
    name: Annotated[str, Argument(help=f"{NAMES}.")],
    output: Annotated[
        Path, Option("--output", "-o", help="A new folder, or that of an interrupted run.")
    ],
    data: Annotated[Path | None, Option(help="The data set, as its makers lay it out.")] = None,
    full: Annotated[
        bool, Option("--full", help="The paper's own protocol. On images it needs a GPU.")
    ] = False,
) -> None:
    """Run one of the papers' experiments, scaled down to two cores unless --full is given."""
    import polars as pl

    from privatizer import progress

    with progress.shown():
        summary = papers.reproduce(name, output, data, full)
    with pl.Config(
        tbl_formatting="MARKDOWN", tbl_hide_column_data_types=True, tbl_hide_dataframe_shape=True,
        tbl_rows=-1, tbl_cols=-1, tbl_width_chars=-1, fmt_str_lengths=60, float_precision=3,
    ):  # fmt: skip
        print(summary)
    print(f"\nResults, settings and plots are in {output}")
