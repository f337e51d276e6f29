"""The independent referee, its splits and the larger data sets, none of which the project holds.

PRIVATIZER_YARDSTICKS names the folder with referee.py and plain_ppco.py, PRIVATIZER_SPLITS the one
that its prepare.py filled, and PRIVATIZER_DATA the one with motionsense/windows.npz.
"""

import os
import runpy
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd


@cache
def folder(name):
    value = os.environ.get(f"PRIVATIZER_{name}")
    return Path(value).resolve() if value else None


def need(*names):
    if missing := [f"PRIVATIZER_{name}" for name in names if folder(name) is None]:
        raise SystemExit(f"Set {' and '.join(missing)}; see benchmarks/yardsticks.py.")


@cache
def script(name):
    return runpy.run_path(str(folder("YARDSTICKS") / f"{name}.py"))


def referee(release, labels, hide=(), keep=()):
    """The referee's best score for each named column."""
    if not isinstance(release, np.ndarray):
        release = pd.get_dummies(release).astype(float).fillna(-1).to_numpy()
    found = script("referee")["judge"](release.astype(float), labels, hide=hide, keep=keep)
    return {name: f["best"] for role in ("hide", "keep") for name, f in found[role].items()}


def show(title, **figures):
    cells = [f"{k} {v:.3f}" if isinstance(v, float) else f"{k} {v}" for k, v in figures.items()]
    print(f"{title}: {', '.join(cells)}", flush=True)
