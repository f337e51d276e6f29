"""A fitted privatizer: preprocessing, an encoder, perhaps a table, and a service."""

import secrets
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl
import torch
from torch import Tensor

from privatizer.data import cells, inputs
from privatizer.data.columns import TableSpec
from privatizer.data.inputs import ArraySpec, ImageSpec
from privatizer.data.rows import Rows
from privatizer.data.sources import Records
from privatizer.errors import InputError
from privatizer.methods import method_named
from privatizer.methods.base import Blueprint, Networks
from privatizer.model.manifest import Manifest
from privatizer.networks.blocks import probabilities
from privatizer.training import hardware
from privatizer.training.loop import evaluate


def fresh_noise(shape: tuple[int, ...]) -> Tensor:
    """Standard normal noise from the operating system's generator, so that nobody can replay it."""
    bits = np.frombuffer(secrets.token_bytes(4 * int(np.prod(shape))), np.uint32).reshape(shape)
    return torch.special.ndtri(torch.from_numpy((bits + 0.5) / 2**32)).float()


@dataclass(frozen=True)
class Model:
    """The mechanics of a release. Whether one is allowed is for `Privatizer` to say."""

    manifest: Manifest
    networks: Networks

    @property
    def blueprint(self) -> Blueprint:
        return self.manifest.blueprint

    @property
    def same_space(self) -> bool:
        settings = self.blueprint.settings
        return settings.same_space or method_named(settings.method).same_space

    @cached_property
    def table(self) -> np.ndarray | None:
        return None if self.networks.table is None else self.networks.table.cpu().numpy()

    def run(
        self, x: Rows | np.ndarray, noise: Callable[[tuple[int, ...]], Tensor] = fresh_noise
    ) -> np.ndarray:
        """The encoder's output for preprocessed records: codes if there is a table."""
        encoder = self.networks.encoder

        def encode(batch: Tensor) -> Tensor:
            if encoder.noise_shape is None:
                return encoder(batch)
            return encoder(batch, noise((len(batch), *encoder.noise_shape)).to(batch.device))

        with hardware.full_precision():
            return evaluate(encode, x).numpy()

    def release(self, output: np.ndarray) -> np.ndarray:
        """What `run`'s output releases, as an array."""
        return output if self.table is None else self.table[output]

    def frame(self, output: np.ndarray) -> pl.DataFrame:
        """The same as a table."""
        if self.table is not None:
            return self._table_frame[output]
        return self._as_frame(output)

    def serve(self, release: np.ndarray) -> list[np.ndarray]:
        """Each kept attribute's class probabilities, from a release as an array."""
        sizes = self.blueprint.kept_sizes
        if not sizes:
            return []
        # In float32, the last digit would depend on a record's place in the batch.
        found = probabilities(evaluate(self.networks.service, release).double(), sizes)
        return [block.numpy() for block in found.float().split(sizes, 1)]

    def read_release(self, records: Records, start: int = 0) -> np.ndarray:
        """A release as `apply` wrote it, back as the array that `serve` takes."""
        spec, shape = self.blueprint.inputs, self.release_shape
        if self.same_space:
            spec = ImageSpec(size=shape[:2]) if isinstance(spec, ImageSpec) else spec
            return inputs.encode(spec, records, start)
        if isinstance(records, pl.DataFrame):
            records = records.select(cells.column(records, name) for name in self.columns)
        elif isinstance(records, np.ndarray) and records.shape[1:] != shape:
            raise InputError(
                f"This model's releases have shape {shape}, and these have {records.shape[1:]}."
            )
        return ArraySpec(shape=shape).encode(records)

    @cached_property
    def release_shape(self) -> tuple[int, ...]:
        if self.table is not None:
            return self.table.shape[1:]
        return self.run(self.blank(2)).shape[1:]

    def blank(self, count: int) -> np.ndarray:
        """Preprocessed records of zeros."""
        spec = self.blueprint.inputs
        if isinstance(spec, ImageSpec):
            return np.zeros((count, *spec.size, 3), np.uint8)
        if isinstance(spec, TableSpec):
            return np.zeros((count, len(spec.columns) + self.blueprint.embedded), np.float32)
        return np.zeros((count, *spec.shape), np.float32)

    @cached_property
    def columns(self) -> list[str]:
        """The names of the release's columns."""
        spec, names = self.blueprint.inputs, []
        if self.same_space and isinstance(spec, TableSpec):
            return [column.name for column in spec.columns]
        if self.table is not None and not self.same_space:
            names = [f"{a.name}={name}" for a in self.blueprint.kept for name in a.classes]
            if self.blueprint.settings.retain and isinstance(spec, TableSpec):
                for c in spec.columns:
                    names += [f"{c.name}={v}" for v in c.categories] if c.categories else [c.name]
        return names + [f"z{i}" for i in range(int(np.prod(self.release_shape)) - len(names))]

    @cached_property
    def _table_frame(self) -> pl.DataFrame:
        assert self.table is not None
        return self._as_frame(self.table)

    def _as_frame(self, release: np.ndarray) -> pl.DataFrame:
        if self.same_space and isinstance(self.blueprint.inputs, TableSpec):
            return self.blueprint.inputs.decode(release)
        if release.ndim > 2:
            raise InputError("Each release has several axes, so it is no table. Write a .npy file.")
        return pl.DataFrame(release, schema=self.columns, orient="row")
