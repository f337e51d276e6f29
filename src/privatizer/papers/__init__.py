"""The papers' experiments: one line each in this table, imported only when run."""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from privatizer.errors import InputError

if TYPE_CHECKING:
    import polars as pl


class Entry(NamedTuple):
    planner: str
    """`module:function`. It takes `full`, then the data's folder if any; gives an `Experiment`."""
    shows: str
    data: str | None = None
    """What `--data` must name."""


EXPERIMENTS = {
    "gaussian": Entry("gaussian:plan", "PPCO, Figure 7"),
    "utkface-balanced": Entry("utkface:balanced", "PPCO, Figure 5", "UTKFace's aligned faces"),
    "utkface-imbalanced": Entry("utkface:imbalanced", "PPCO, Figure 6", "UTKFace's aligned faces"),
    "fairface": Entry("fairface:plan", "PPCO, Table V", "FairFace's images and labels"),
    "emotion": Entry("obfuscation:emotion", "Bertran et al.: hide emotion", "a smile.csv"),
    "identity": Entry("obfuscation:identity", "Bertran et al.: hide gender", "an identity.csv"),
    "consent": Entry("obfuscation:consent", "Bertran et al.: consent", "an identity.csv"),
}


def reproduce(
    name: str, output: Path, data: Path | None = None, full: bool = False
) -> "pl.DataFrame":
    """Run an experiment, or go on with one that was interrupted. Returns its summary table."""
    if name not in EXPERIMENTS:
        raise InputError(f"There is no experiment '{name}'. Choose from: {', '.join(EXPERIMENTS)}.")
    entry = EXPERIMENTS[name]
    if data and not entry.data:
        raise InputError(f"'{name}' makes its own records. Leave --data out.")
    if entry.data and not (data and data.is_dir()):
        raise InputError(f"'{name}' needs --data to name a folder with {entry.data}.")
    from privatizer.papers import runner

    runner.check_folder(output)
    module, function = entry.planner.split(":")
    plan = getattr(import_module(f"{__name__}.{module}"), function)
    return runner.run(name, plan(full, data) if data else plan(full), output)
