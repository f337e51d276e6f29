"""Preprocessing: how each kind of record becomes the array that an encoder takes."""

from collections.abc import Iterator
from typing import Annotated, Literal

import numpy as np
import polars as pl
from pydantic import BaseModel, Field

from privatizer import progress
from privatizer.data import cells
from privatizer.data.columns import TableSpec
from privatizer.data.images import load_images, resize_pixels
from privatizer.data.rows import allocate
from privatizer.data.sources import Records
from privatizer.data.tables import as_frame
from privatizer.errors import InputError


class ImageSpec(BaseModel):
    """Images, stretched to one size: uint8, N × height × width × 3."""

    kind: Literal["image"] = "image"
    size: tuple[int, int]

    def encode(self, records: Records) -> np.ndarray:
        if isinstance(records, pl.DataFrame):
            raise InputError("This takes images, but the table has no `path` column of images.")
        if isinstance(records, np.ndarray) and not is_pixels(records):
            raise InputError(
                "This takes images: uint8, records × height × width × channels. "
                f"The array is {records.dtype} with shape {records.shape}."
            )
        pixels = allocate((len(records), *self.size, 3), np.uint8)
        for rows in chunks("Reading images", len(records)):
            if isinstance(records, list):
                load_images(records[rows], self.size, pixels[rows])
            else:
                pixels[rows] = resize_pixels(records[rows], self.size)
        return pixels


class ArraySpec(BaseModel):
    """Vectors (D), sequences (channels × time) or grids (three axes), as they are."""

    kind: Literal["array"] = "array"
    shape: tuple[int, ...]

    def encode(self, records: Records) -> np.ndarray:
        if isinstance(records, list):
            raise InputError(f"This takes arrays of shape {self.shape}, not image files.")
        if isinstance(records, pl.DataFrame):
            records = np.column_stack([cells.numbers(column) for column in records])
        if records.shape[1:] != self.shape:
            found, fitted = (" × ".join(map(str, s)) for s in (records.shape[1:], self.shape))
            raise InputError(
                f"X has {found} features, but Privatizer is expecting {fitted} features as input."
            )
        return records


Spec = TableSpec | ImageSpec | ArraySpec
InputSpec = Annotated[Spec, Field(discriminator="kind")]


def is_pixels(records: Records) -> bool:
    """Whether these are image files, or images in an array as Pillow would give them."""
    if isinstance(records, np.ndarray):
        return records.dtype == np.uint8 and records.ndim == 4 and records.shape[3] in (1, 3, 4)
    return isinstance(records, list)


def encode(spec: Spec, records: Records, start: int = 0) -> np.ndarray:
    """`start` counts the records before these, so that an error names the right row."""
    if not isinstance(spec, TableSpec):
        return spec.encode(records)
    if isinstance(records, list) or (isinstance(records, np.ndarray) and records.ndim != 2):
        raise InputError("This model was fitted on a table. Give it a table.")
    return spec.encode(records if isinstance(records, pl.DataFrame) else as_frame(records), start)


def chunks(title: str, total: int, size: int = 1024) -> Iterator[slice]:
    with progress.bar(title, total) as advance:
        for start in range(0, total, size):
            yield slice(start, start + size)
            advance(size)
