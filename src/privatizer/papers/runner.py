"""Runs an experiment one run at a time, so that an interrupted one goes on where it stopped."""

import json
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl
from matplotlib.figure import Figure
from pydantic import BaseModel

from privatizer import progress
from privatizer.data.files import check_free, published
from privatizer.errors import InputError
from privatizer.training.checkpoints import Checkpoints

SETTINGS = "settings.json"


@dataclass(frozen=True)
class Workspace:
    """What one run may write to."""

    folder: Path
    checkpoints: Checkpoints
    """For the run's `Trainer`, so that a long run resumes too."""

    def save(self, name: str, figure: Figure) -> None:
        _save(figure, self.folder / name)


Run = Callable[[Workspace], Sequence[BaseModel]]
"""Trains and measures one thing. Gives its rows of `results.csv`."""


@dataclass(frozen=True)
class Experiment:
    settings: BaseModel
    """All that the results depend on, a digest of the data included."""
    runs: Mapping[str, Run]
    """By names that can be file names."""
    summarise: Callable[[pl.DataFrame], pl.DataFrame]
    """From all the runs' rows to the table that is printed and written as `summary.csv`."""
    plots: Callable[[pl.DataFrame], Mapping[str, Figure]]
    """From that summary to figures, by file name."""


def check_folder(folder: Path) -> None:
    """Refuse a folder that no experiment wrote."""
    if not (folder / SETTINGS).is_file():
        check_free(folder)


def run(name: str, experiment: Experiment, folder: Path) -> pl.DataFrame:
    _claim(folder, {"experiment": name, **experiment.settings.model_dump(mode="json")})
    rows = []
    for number, (title, compute) in enumerate(experiment.runs.items(), start=1):
        stored = folder / "runs" / f"{title}.json"
        if not stored.exists():
            progress.say(f"Run {number} of {len(experiment.runs)}: {title}")
            checkpoints, start = Checkpoints(folder / "resume", str(number)), time.process_time()
            found = compute(Workspace(folder, checkpoints))
            cost = {"cpu_seconds": round((time.process_time() - start) / len(found), 1)}
            with published(stored) as draft:
                draft.write_text(json.dumps([r.model_dump(mode="json") | cost for r in found]))
            checkpoints.clear()
        rows += _read(stored)
    results = pl.from_dicts(rows, infer_schema_length=None)
    summary = experiment.summarise(results)
    for file, table in (("results.csv", results), ("summary.csv", summary)):
        with _replaced(folder / file) as draft:
            table.write_csv(draft, float_precision=5)
    for file, figure in experiment.plots(summary).items():
        _save(figure, folder / file)
    return summary


def _claim(folder: Path, settings: dict[str, object]) -> None:
    """Start the folder, or check that its runs are of this very experiment."""
    if not (folder / SETTINGS).is_file():
        with published(folder, folder=True) as draft:
            (draft / SETTINGS).write_text(json.dumps(settings, indent=1))
    earlier = _read(folder / SETTINGS)
    if changed := [key for key in settings | earlier if settings.get(key) != earlier.get(key)]:
        raise InputError(
            f"{folder} holds runs with other settings ({', '.join(changed)}). "
            "Repeat the command that started it, or choose a new folder."
        )


def _read(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path} is damaged ({error}). Remove it and run this again.") from error


def _save(figure: Figure, path: Path) -> None:
    with _replaced(path) as draft:
        figure.savefig(draft, dpi=110)


@contextmanager
def _replaced(path: Path) -> Iterator[Path]:
    path.unlink(missing_ok=True)
    with published(path) as draft:
        yield draft
