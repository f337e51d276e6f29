"""Matching labels to records. Labels in the wrong order would make any release look private."""

import re
from pathlib import Path, PureWindowsPath
from typing import Any

import polars as pl

from privatizer.data import cells
from privatizer.data.images import IMAGE_SUFFIXES, list_images
from privatizer.data.tables import read_table
from privatizer.errors import InputError


def key_path(release: Path) -> Path:
    """Where `apply` says which record each shuffled release came from."""
    return release.with_name(f"{release.name}.key.csv")


def names_images(column: pl.Series) -> bool:
    first = column.drop_nulls().head(20).cast(pl.String)
    return any(Path(cell.strip()).suffix.lower() in IMAGE_SUFFIXES for cell in first)


def images_for(folder: Path, labels: pl.DataFrame) -> list[Path]:
    """The folder's images in the order of the labels: by name, by `apply`'s key, or as sorted."""
    images = list_images(folder)
    known = _by_name(images, folder)
    named = next((column for column in labels if names_images(column)), None)
    named = _bare_names(labels, known) if named is None else named
    found = [] if named is None else _found(named, known)
    if found and all(found):
        return [path for path in found if path]
    if (key := key_path(folder.resolve())).exists():
        table = read_table(key)
        if named is not None and "source" in table.columns:
            _check_same_names(named, table["source"], key)
        return images_for(folder, table.select("path"))
    if named is not None:
        row = found.index(None)
        raise InputError(
            f"Row {row + 1} of the labels names {named[row]!r}, but {folder} holds no such image, "
            "or several. Give each image's path within the folder."
        )
    if images != sorted(images, key=_natural):
        raise InputError(
            f"The order of the images in {folder} is ambiguous, as with 2.png and 10.png. "
            "Add a column to the labels that names each file."
        )
    return images


def check_shared_columns(own: pl.DataFrame, labels: pl.DataFrame) -> None:
    """An id or a path that both tables hold must be in the same order in both."""
    for column in own:
        if (name := cells.find_column(labels.columns, column.name)) is None:
            continue
        mine, theirs = column.cast(pl.String), labels[name].cast(pl.String)
        unique = mine.n_unique() == len(mine)
        if unique and not mine.equals(theirs) and mine.sort().equals(theirs.sort()):
            raise InputError(
                f"The records and the labels both have '{name}', but in different orders. "
                "Sort the labels into the order of the records."
            )


def check_index(index: Any, given: Any) -> None:
    """Values are matched by position, which a reordered pandas index says is wrong."""
    theirs = pandas_index(given)
    if index is None or theirs is None or index.equals(theirs) or len(index) != len(theirs):
        return
    if index.isin(theirs).all():
        raise InputError(
            "The labels have the index of the records, but in another order. "
            "Align them first, as with labels.loc[X.index]."
        )


def pandas_index(data: Any) -> Any:
    return data.index if hasattr(data, "iloc") else None


def _by_name(images: list[Path], folder: Path) -> dict[str, Path | None]:
    """Each way to name an image; None where several images go by it."""
    known: dict[str, Path | None] = {}
    for path in images:
        bare = path.name.partition(".")[0].strip()
        for name in {path.name, path.stem, cells.key(path.stem), bare}:
            known[name] = None if name in known else path
    return known | {path.relative_to(folder).as_posix(): path for path in images}


def _bare_names(labels: pl.DataFrame, known: dict[str, Path | None]) -> pl.Series | None:
    """The column whose cells mostly name different images, without their extensions."""
    varied = (column for column in labels if 2 * column.n_unique() > len(column))
    naming = [c for c in varied if 2 * len(set(_found(c, known)) - {None}) > len(c)]
    if len({tuple(_found(column, known)) for column in naming}) > 1:
        raise InputError(
            f"Any of the columns {[column.name for column in naming]} could name the images. "
            "Give each image's path with its extension."
        )
    return naming[0] if naming else None


def _found(column: pl.Series, known: dict[str, Path | None]) -> list[Path | None]:
    return [_look_up(cell, known) for cell in column.cast(pl.String).fill_null("")]


def _look_up(cell: str, known: dict[str, Path | None]) -> Path | None:
    """Leading folders are dropped until what is left names one image."""
    parts = PureWindowsPath(cell.strip()).parts
    return next((p for i in range(len(parts)) if (p := known.get("/".join(parts[i:])))), None)


def _check_same_names(named: pl.Series, sources: pl.Series, key: Path) -> None:
    ours, theirs = ([PureWindowsPath(str(c).strip()).name for c in s] for s in (named, sources))
    if ours != theirs:
        raise InputError(f"The labels must list the images in the order of `source` in {key}.")


def _natural(path: Path) -> list[Any]:
    pieces = (re.split(r"(\d+)", part.casefold()) for part in path.parts)
    return [[int(p) if i % 2 else p for i, p in enumerate(part)] for part in pieces]
