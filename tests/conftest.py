import os
import sys
from dataclasses import dataclass

import pytest

# Tests run side by side, and thread pools that fight over the cores are very slow.
for pool in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ[pool] = "1"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"


@pytest.fixture(autouse=True)
def seeded():
    import torch  # only once the pools' sizes are set

    torch.manual_seed(0)


@dataclass
class Ran:
    code: int
    out: str
    err: str


@pytest.fixture
def run(capsys, monkeypatch):
    """Runs the command line in this process. Any traceback fails the test."""
    from privatizer.cli import main

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["privatizer", *map(str, arguments)])
        with pytest.raises(SystemExit) as stopped:
            main()
        return Ran(stopped.value.code or 0, *capsys.readouterr())

    return run
