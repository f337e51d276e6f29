"""Which columns are kept, hidden, groups or ignored, and how their classes are formed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, cast

import numpy as np
import polars as pl

from privatizer.data import cells
from privatizer.data.alignment import check_index
from privatizer.data.attributes import (
    Attribute,
    combination,
    is_numeric,
    names_people,
    of_classes,
    of_numbers,
)
from privatizer.data.consent import split_identity
from privatizer.data.sources import Source, with_labels
from privatizer.data.tables import as_frame
from privatizer.errors import InputError

HIDDEN_BINS = 4
Bins = int | Sequence[float] | str
"""A number of bins, their edges, or "classes" for numbers that only name classes."""


@dataclass(frozen=True)
class Roles:
    keep: Sequence[str] = ()
    hide: Sequence[str] = ()
    group: str | None = None
    ignore: Sequence[str] = ()
    bins: Mapping[str, Bins] | int = field(default_factory=dict)
    merge: Mapping[str, Sequence[Sequence[str]]] = field(default_factory=dict)
    combine: bool = False
    consent: Sequence[str | int] = ()
    """People in the first hidden column whose identity is kept instead."""

    @property
    def columns(self) -> list[str]:
        """The columns that are never inputs."""
        return [*self.keep, *self.hide, *([self.group] if self.group else []), *self.ignore]

    def resolved(self, labels: pl.DataFrame) -> "Roles":
        """With names spelled as the table spells them, after checking that they make sense."""
        if not self.hide:
            raise InputError("Name the attribute to hide (--hide, or sensitive_features).")
        if not labels.width:
            raise InputError("These records have no labels. Give a table of them with --labels.")

        def spelled(names: Sequence[str]) -> list[str]:
            return list(dict.fromkeys(cells.column(labels, name).name for name in names))

        def keyed(given: Mapping[str, Any]) -> dict[str, Any]:
            return {spelled([name])[0]: value for name, value in given.items()}

        keep, hide = spelled(self.keep), spelled(self.hide)
        group = spelled([self.group])[0] if self.group else None
        if both := set(keep) & set(hide):
            raise InputError(f"'{min(both)}' cannot be both kept and hidden.")
        if group in hide:
            raise InputError(
                f"'{group}' cannot be both the group and hidden: a group's records stay on one "
                "side of the split, so no attacker could learn it. Group by something finer."
            )
        if self.combine and len(hide) < 2:
            raise InputError("--combine needs at least two hidden attributes.")
        bins = self.bins
        if not isinstance(bins, Mapping):
            bins = {name: bins for name in hide if cells.kind_of(labels[name]) == "number"}
            if not bins:
                raise InputError("--bins applies to numbers, and no hidden attribute is one.")
        bins, merge = keyed(bins), keyed(self.merge)
        if stray := {*bins, *merge} - {*keep, *hide}:
            raise InputError(f"'{min(stray)}' has bins or merges, but is neither kept nor hidden.")
        ignore = spelled(self.ignore)
        return Roles(keep, hide, group, ignore, bins, merge, self.combine, self.consent)

    def attribute(self, name: str, labels: pl.DataFrame, training: np.ndarray | slice) -> Attribute:
        """Classes come from all rows; the bins of a number come from the `training` rows."""
        column, bins = labels[name], None if isinstance(self.bins, int) else self.bins.get(name)
        if isinstance(bins, str) and bins != "classes":
            raise InputError(f"The bins of '{name}' must be a count, edges or 'classes'.")
        if isinstance(bins, str) or name in self.merge or (bins is None and not is_numeric(column)):
            return of_classes(column, self.merge.get(name, ()))
        kept_bins = 4 * int(np.clip(len(column[training]) // 800, 1, 4))
        default = HIDDEN_BINS if name in self.hide else kept_bins
        return of_numbers(column[training], default if bins is None else bins)

    def hidden(self, labels: pl.DataFrame, training: np.ndarray | slice) -> list[Attribute]:
        parts = [self.attribute(name, labels, training) for name in self.hide]
        return [*parts, combination(parts, labels)] if self.combine else parts

    def groups(self, labels: pl.DataFrame) -> np.ndarray:
        if self.group is None:
            return np.arange(len(labels))
        groups = cells.categories(labels[self.group])[0]
        if (groups < 0).any():
            raise InputError(
                f"Record {int(groups.argmin()) + 1:,} has no '{self.group}'. It could belong to "
                "any group, so fill it in or remove the record."
            )
        return groups

    def with_evident_group(self, labels: pl.DataFrame) -> "Roles":
        """Group by a column that plainly names people, since their records are not independent.

        Its name says so, its values repeat, and a secret never changes within one of them.
        """
        if self.group:
            return self
        secrets = [cells.categories(labels[name])[0] for name in self.hide]
        for column in labels.drop(self.columns):
            if not names_people(column.name):
                continue
            people, names = cells.categories(column)
            if people.min() < 0 or len(names) > 0.9 * len(people):
                continue
            for secret in secrets:
                pairs = np.unique((people * (secret.max() + 1) + secret)[secret >= 0])
                if 2 * (secret.max() + 1) < len(pairs) <= 1.02 * len(names):
                    return replace(self, group=column.name)
        return self


def assign(source: Source, roles: Roles, y: Any, secret: Any, groups: Any) -> tuple[Source, Roles]:
    """Give the roles to `y`, `secret` and `groups`: each is column names, or values of its own."""
    named: list[list[str]] = []
    for given, name in ((y, "y"), (secret, "sensitive_feature"), (groups, "group")):
        if given is None:
            named.append([name] if source.implied and name in source.labels.columns else [])
        elif _are_names(given, len(source)):
            named.append([given] if isinstance(given, str) else list(given))
        else:
            check_index(source.index, given)
            frame = _named(given, name, [] if source.implied else source.labels.columns)
            source = with_labels(source, frame)
            named.append(frame.columns)
    if len(named[2]) > 1:
        raise InputError("Groups must be one column.")
    roles = replace(roles, keep=named[0], hide=named[1], group=next(iter(named[2]), None))
    roles = roles.resolved(source.labels)
    return _with_consent(source, roles) if len(roles.consent) else (source, roles)


def _with_consent(source: Source, roles: Roles) -> tuple[Source, Roles]:
    kept, hidden = split_identity(source.labels[roles.hide[0]], roles.consent)
    bins = {**cast("Mapping[str, Bins]", roles.bins), hidden.name: "classes"}
    roles = replace(roles, keep=[*roles.keep, kept.name], bins=bins)
    return with_labels(source, pl.DataFrame([kept, hidden])), roles


def _named(given: Any, name: str, taken: list[str]) -> pl.DataFrame:
    """Values as columns. A name of their own is kept; one that is made up avoids those `taken`."""
    values = given.detach().cpu().numpy() if hasattr(given, "detach") else given
    frame = as_frame(values, "\0")
    for column in frame.columns:
        if column.startswith("\0") or column.isdigit():
            made = name + (column.lstrip("\0") if frame.width > 1 else "")
            while cells.find_column(taken, made):
                made += "_"
            frame = frame.rename({column: made})
    return frame


def _are_names(given: Any, records: int) -> bool:
    if isinstance(given, list | tuple) and all(isinstance(name, str) for name in given):
        return len(given) != records and len(set(given)) == len(given)
    return isinstance(given, str)
