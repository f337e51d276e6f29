"""Release a table of many shards with Ray Data, and certify it from the shards' counts.

Usage: python examples/ray_release.py MODEL DATA OUT [--rows N]

MODEL is a table's model of the default method, without --same-space. DATA is a Parquet file, or a
folder of them, with the hidden columns. The certificate holds if its rows are independent and the
model never saw them. To use a cluster, replace `local_ray` by `ray.init(address)`.
"""

import argparse
import os
import site
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import reduce
from operator import add
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from privatizer import Privatizer
from privatizer.data.files import published
from privatizer.errors import require
from privatizer.evidence.certificate import Counts
from privatizer.evidence.judge import risk_of_each
from privatizer.evidence.verdict import rounded_up


def release(shard: Any, privatizer: Privatizer) -> dict[str, np.ndarray]:
    """The release's columns and, for counting only, each row's code and hidden classes."""
    frame, model = pl.DataFrame(shard), privatizer.model_
    rows = privatizer.transform(frame)
    code_of = {row.tobytes(): code for code, row in enumerate(model.table)}
    return {
        **dict(zip(model.columns, rows.T, strict=True)),
        "@code": np.array([code_of[row.tobytes()] for row in rows]),
        **{f"@class {hidden.name}": hidden.indices(frame) for hidden in model.blueprint.hidden},
    }


def count(shard: dict[str, np.ndarray], name: str, shape: tuple[int, int]) -> dict[str, np.ndarray]:
    """One row for the shard: how often each class got each code."""
    classes = shard[f"@class {name}"]
    known = classes >= 0
    return {"table": Counts.of(shard["@code"][known], classes[known], shape).table[None]}


@contextmanager
def local_ray() -> Iterator[Any]:
    """Ray on the loopback address, set up so that it contacts no other machine."""
    with tempfile.TemporaryDirectory() as home:
        # Unless it finds this file, Ray asks cloud metadata servers where it runs, even with its
        # usage statistics off.
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        os.environ.update(
            PYTHONUSERBASE=site.getuserbase(),
            HOME=home,
            USERPROFILE=home,
            RAY_USAGE_STATS_ENABLED="0",
            RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",  # on any system: use the loopback address
        )
        ray = require("ray", "ray")
        with ray.init("local", include_dashboard=False, object_store_memory=1 << 29, num_cpus=1):
            yield ray


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("model", "data", "out"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--rows", type=int, default=100_000, help="the size of a shard")
    options = parser.parse_args()
    privatizer = Privatizer.load(options.model)
    model = privatizer.model_
    if model.table is None or model.same_space or not privatizer.evidence_.passed:
        parser.error("MODEL must be of the default method, without --same-space, and have passed.")
    with published(options.out, folder=True) as draft, local_ray() as ray:
        context = ray.data.DataContext.get_current()
        context.execution_options.preserve_order, context.enable_progress_bars = True, False
        released = ray.data.read_parquet(str(options.data.resolve())).map_batches(
            release, fn_args=[privatizer], batch_format="pyarrow", batch_size=options.rows
        )
        released = released.materialize()
        released.select_columns(model.columns).write_parquet(str(draft.resolve()))
        for hidden in model.blueprint.hidden:
            shape = len(hidden.classes), len(model.table)
            shards = released.map_batches(
                count, fn_args=[hidden.name, shape], batch_size=options.rows
            )
            parts = [Counts(row["table"]) for row in shards.take_all()]
            whole = reduce(add, parts)
            bound = whole.bound(risk_of_each(len(model.blueprint.hidden)))
            print(
                f"{hidden.name}: {len(parts)} shards count {whole.table.astype(int).tolist()}, so "
                f"no attacker exceeds {rounded_up(bound):.1%} balanced accuracy."
            )


if __name__ == "__main__":
    main()
