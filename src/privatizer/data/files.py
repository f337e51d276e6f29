"""Outputs appear whole or not at all, and never replace what is already there."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from privatizer.errors import InputError, PrivatizerError


def check_free(path: Path) -> None:
    """Refuse an output path that is taken or cannot be written. Nothing is created."""
    if os.path.lexists(path):
        raise _taken(path)
    parent = next(folder for folder in path.absolute().parents if os.path.lexists(folder))
    if not parent.is_dir():
        raise InputError(f"Cannot write {path}: {parent} is not a folder. Choose another path.")
    if not os.access(parent, os.W_OK | os.X_OK):
        raise InputError(f"Cannot write {path}: {parent} is read-only. Choose another folder.")


@contextmanager
def published(path: Path, *, folder: bool = False) -> Iterator[Path]:
    """Yield a hidden sibling of `path` to write to, which becomes `path` if the block succeeds.

    With `folder` the sibling is an empty folder; otherwise the block creates the file.
    """
    check_free(path)
    draft = path.with_name(f".partial-{secrets.token_hex(6)}{path.suffix}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if folder:
            draft.mkdir()
        yield draft
        for written in [*draft.rglob("*"), draft]:
            _flush(written)
        _move(draft, path)
        _flush(path.parent)
    except OSError as error:
        raise PrivatizerError(
            f"Could not write {path}: {error}. "
            "Check the free space and the permissions, then run this again."
        ) from error
    finally:
        shutil.rmtree(draft, ignore_errors=True)
        with suppress(OSError):
            draft.unlink()


def _taken(path: Path) -> InputError:
    return InputError(f"{path} already exists. Choose another name, or remove it first.")


def _flush(path: Path) -> None:
    windows = os.name == "nt"  # it flushes no folders, and only files opened for writing
    if windows and path.is_dir():
        return
    descriptor = os.open(path, os.O_RDWR if windows else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _move(draft: Path, path: Path) -> None:
    try:
        os.link(draft, path)  # unlike a rename, this fails if the name has been taken meanwhile
    except OSError:  # taken, or a folder, or a file system without hard links
        if os.path.lexists(path):
            raise _taken(path) from None
        draft.rename(path)
