"""Saving a stage as it trains, so that an interrupted fit goes on where it stopped."""

import shutil
import time
from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import nn

from privatizer.errors import PrivatizerError

SECONDS_BETWEEN_SAVES = 20.0


class Checkpoints:
    """A folder with the latest state of each stage of one fit, named by its `fingerprint`."""

    def __init__(self, folder: Path, fingerprint: str) -> None:
        self.folder, self.fingerprint = folder, fingerprint
        self._saved = time.monotonic()

    def _path(self, stage: int) -> Path:
        return self.folder / self.fingerprint[:16] / f"stage-{stage}.safetensors"

    def restore(self, stage: int, state: nn.Module) -> bool:
        try:
            state.load_state_dict(load_file(self._path(stage)))
        except (FileNotFoundError, SafetensorError):
            return False
        return True

    def save(self, stage: int, state: nn.Module, last: bool) -> None:
        """Save if it is time to. The end of a stage is saved if any of the stage was."""
        path = self._path(stage)
        if time.monotonic() - self._saved < SECONDS_BETWEEN_SAVES and not (last and path.exists()):
            return
        tensors = {name: t.contiguous().clone() for name, t in state.state_dict().items()}
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            save_file(tensors, path.with_suffix(".part"))
            path.with_suffix(".part").replace(path)
        except (OSError, SafetensorError) as error:
            raise PrivatizerError(f"Cannot write a checkpoint in {self.folder}: {error}") from error
        self._saved = time.monotonic()

    def clear(self) -> None:
        shutil.rmtree(self._path(0).parent, ignore_errors=True)
        if self.folder.is_dir() and not any(self.folder.iterdir()):
            self.folder.rmdir()
