"""Everything before training: checks, the split, the plan of the proof, and preprocessing."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from torch import nn

from privatizer import progress
from privatizer.data import cells, splits
from privatizer.data.attributes import Attribute
from privatizer.data.columns import LeftOut, fit_table, free_text_columns
from privatizer.data.images import copy_groups, typical_size
from privatizer.data.inputs import ArraySpec, ImageSpec, Spec, is_pixels
from privatizer.data.pretrained import Pretrained
from privatizer.data.roles import Roles
from privatizer.data.rows import Rows
from privatizer.data.sources import Source
from privatizer.errors import InputError
from privatizer.evidence.judge import digest
from privatizer.evidence.planning import Proof
from privatizer.holding_out import hold_out, independent_counts, outlook, proofs_for
from privatizer.methods import method_named
from privatizer.methods.base import Blueprint
from privatizer.model.manifest import Manifest
from privatizer.settings import Settings, option
from privatizer.training.stages import Examples

FEWEST_RECORDS, FEWEST_GROUPS = 10, 5
FEWEST_TO_DESCRIBE, FEWEST_GROUPS_TO_DESCRIBE = 100, 50
"""With fewer records, a release that describes them would describe individuals."""
LARGEST_RELEASE_SIDE = 256
ALWAYS_READ = {"method", "max_leak", "image_size", "seed"}


@dataclass(frozen=True)
class Prepared:
    """Rows are numbered as in the source, and each part is in random order."""

    source: Source
    manifest: Manifest
    train: Examples
    validation: Examples
    held_out: Examples
    groups: np.ndarray
    grouped: bool
    proofs: list[Proof]
    held_out_sizes: list[np.ndarray]
    """For each hidden attribute, the independent held-out records of each class."""
    notes: list[str]
    sha256: str
    """Of the preprocessed records and their labels."""

    def originals(self, rows: np.ndarray) -> np.ndarray:
        """Training rows as they came in: images at their usual size, not the network's."""
        if not is_pixels(self.source.records):
            return self.train.x[rows]
        size = np.array(_usual_size(self.source))
        height, width = (size * min(1, LARGEST_RELEASE_SIDE / size.max())).round().astype(int)
        chosen = self.source.take(self.train.x.index[rows])
        return ImageSpec(size=(height, width)).encode(chosen.records)


def prepare(
    source: Source,
    roles: Roles,
    settings: Settings,
    backbone: str | nn.Module | None = None,
    service: Any = None,
) -> Prepared:
    method = method_named(settings.method)
    check_settings(source, settings, backbone, service)
    if not roles.keep and method.needs_kept and not settings.retain:
        raise InputError("Name an attribute to keep (--keep, or y), or keep content with --retain.")
    notes, labels = [], source.labels
    if (evident := roles.with_evident_group(labels)).group != roles.group:
        roles = evident
        notes.append(
            f"Records are grouped by '{roles.group}', which repeats and fixes the secret. "
            "If its records are independent after all, list it under --ignore."
        )
    hidden = roles.hidden(labels, slice(None))
    kept = [roles.attribute(name, labels, slice(None)) for name in roles.keep]
    outcomes = max(2, math.prod(4 if a.edges else len(a.classes) for a in kept))
    groups, pixels = roles.groups(labels), None
    if is_pixels(source.records):
        side = settings.image_size or method.image_side(len(source))
        pixels = ImageSpec(size=(side, side)).encode(source.records)
        groups = splits.joined(groups, copy_groups(pixels))
    fewest = FEWEST_GROUPS_TO_DESCRIBE if settings.retain or settings.same_space else FEWEST_GROUPS
    if len(np.unique(groups)) < fewest:
        raise InputError(
            f"The records form only {len(np.unique(groups))} groups (copies of an image count as "
            f"one). This needs {fewest}, to train on some, test on others, and describe none."
        )
    order = np.random.default_rng(0).permutation(len(source))  # the same whatever the seed
    grouped = roles.group is not None
    classes = _indices(hidden, labels)[order]
    proofs = proofs_for(hidden, classes, groups[order], settings.max_leak, grouped)
    held, strata = hold_out(groups[order], classes, hidden, proofs, outcomes, settings, method)
    if len(roles.consent):  # they are no evidence of a leak, but they are of what is kept
        people = cells.categories(labels[roles.keep[-1]])[0][order]
        held |= (strata < 0) & splits.choose(groups[order], people, method.held_out)
    rest = order[~held]
    checked = splits.choose(groups[rest], strata[~held], method.validation, settings.seed)
    if not checked.any():
        checked = groups[rest] == groups[rest[0]]
    hidden = roles.hidden(labels, rest)
    kept = [roles.attribute(name, labels, rest) for name in roles.keep]
    notes += [f"'{a.name}' is judged in bins: {', '.join(a.classes)}." for a in hidden if a.edges]
    kept_classes, hidden_classes = _indices(kept, labels), _indices(hidden, labels)
    proofs = proofs_for(hidden, hidden_classes[order], groups[order], settings.max_leak, grouped)
    if settings.method == "code":
        notes += map(outlook, hidden, proofs)
    secrets = {a.name: column[rest] for a, column in zip(hidden, hidden_classes.T, strict=True)}
    named = backbone if isinstance(backbone, str) else None
    spec, pretrained, left_out = _inputs(source, roles, rest, secrets, named, settings, pixels)
    notes += map(_left_out_note, left_out)
    for note in notes:
        progress.say(note)
    blueprint = Blueprint(settings=settings, inputs=spec, kept=kept, hidden=hidden)
    manifest = Manifest(
        blueprint=blueprint,
        pretrained=pretrained,
        own_module=isinstance(backbone, nn.Module),
        aliases=[left.column for left in left_out if left.kind == "copy"],
    )
    x = manifest.encode(source.records, cached=True) if pixels is None or pretrained else pixels
    if pretrained and pretrained.image:
        blueprint.inputs = ArraySpec(shape=x.shape[1:])
    elif pretrained:
        blueprint.embedded = x.shape[1] - len(getattr(spec, "columns", []))
    stratum = np.empty(len(source), int)
    stratum[order] = strata + 1

    def examples(rows: np.ndarray) -> Examples:
        weights = np.bincount(stratum)[stratum[rows]] / np.bincount(stratum[rows])[stratum[rows]]
        weights = (weights / weights.mean()).astype(np.float32)
        return Examples(Rows(x, rows), kept_classes[rows], hidden_classes[rows], weights)

    parts = examples(rest[~checked]), examples(rest[checked]), examples(order[held])
    sizes = independent_counts(hidden, parts[2].hidden, groups[order[held]])
    sha256 = digest(x, kept_classes, hidden_classes)
    return Prepared(source, manifest, *parts, groups, grouped, proofs, sizes, notes, sha256)


def check_settings(source: Source, settings: Settings, backbone: Any, service: Any = None) -> None:
    """Refuse settings that the method would ignore, or that do not suit the records."""
    method = method_named(settings.method)
    given = {name for name, value in settings if value != Settings.model_fields[name].default}
    given |= {"backbone"} if isinstance(backbone, nn.Module) else set()
    given |= {"service"} if service is not None else set()
    given -= {"same_space"} if method.same_space else set()
    if unread := given - ALWAYS_READ - method.options:
        raise InputError(f"{option(min(unread))} does not apply to the method '{settings.method}'.")
    if backbone is not None and not isinstance(backbone, str | nn.Module):
        raise InputError("The backbone must be a pretrained model's name or folder, or a module.")
    images, pretrained = is_pixels(source.records), isinstance(backbone, str)
    if method.images_only and (not images or pretrained):
        raise InputError(f"The method '{settings.method}' takes only images, without --backbone.")
    if settings.image_size and not images:
        raise InputError("--image-size applies only to images.")
    if pretrained and (settings.same_space or method.same_space):
        raise InputError("A same-space release cannot be made through a pretrained backbone.")
    fewest = FEWEST_TO_DESCRIBE if settings.retain or settings.same_space else FEWEST_RECORDS
    if len(source) < fewest:
        raise InputError(
            f"There are {len(source)} records (n_samples={len(source)}); this needs {fewest}."
        )


def _indices(attributes: list[Attribute], labels: pl.DataFrame) -> np.ndarray:
    columns = [attribute.indices(labels) for attribute in attributes]
    return np.array(columns, np.int64).reshape(len(attributes), len(labels)).T


def _usual_size(source: Source) -> tuple[int, int]:
    if isinstance(source.records, list):
        return typical_size(source.records)
    return source.records.shape[1], source.records.shape[2]


def _inputs(
    source: Source,
    roles: Roles,
    training: np.ndarray,
    secrets: dict[str, np.ndarray],
    backbone: str | None,
    settings: Settings,
    pixels: np.ndarray | None,
) -> tuple[Spec, Pretrained | None, list[LeftOut]]:
    """Preprocessing, fitted without the held-out records."""
    records = source.records
    if pixels is not None:
        spec = ImageSpec(size=pixels.shape[1:3])
        if backbone is None:
            return spec, None, []
        return spec, Pretrained.for_images(backbone, _usual_size(source), settings.image_size), []
    if isinstance(records, np.ndarray):
        if backbone:
            raise InputError("--backbone applies to images and to a table's text, not to arrays.")
        return ArraySpec(shape=records.shape[1:]), None, []
    assert isinstance(records, pl.DataFrame)
    others = [
        found for name in roles.columns if (found := cells.find_column(records.columns, name))
    ]
    frame = records.drop(others)
    texts = free_text_columns(frame[training]) if backbone else []
    if backbone and not texts:
        raise InputError("--backbone needs a column of free text, and this table has none.")
    table, left_out = fit_table(frame.drop(texts), secrets, training)
    if not table.columns and not texts:
        raise InputError(
            " ".join(["No column is left to learn from.", *map(_left_out_note, left_out[:5])])
        )
    return table, Pretrained.for_texts(backbone, texts) if backbone else None, left_out


def _left_out_note(left: LeftOut) -> str:
    return f"Column '{left.column}' is not an input: {left.reason}."
