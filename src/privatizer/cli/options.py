"""Arguments and options that several commands share, and how their text is parsed."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from privatizer.errors import InputError

Data = Annotated[
    Path,
    Argument(
        help="A table, a table whose `path` column names images, a folder of images, or an array."
    ),
]
ModelFolder = Annotated[Path, Argument(metavar="MODEL", help="The folder that `fit` wrote.")]
Output = Annotated[Path, Option("--output", "-o", help="Where to write. It must not exist yet.")]
MaybeOutput = Annotated[Path | None, Option("--output", "-o", help="A new folder for the results.")]
Keep = Annotated[list[str] | None, Option(metavar="COL", help="An attribute to keep. Repeats.")]
Hide = Annotated[list[str], Option(metavar="COL", help="An attribute to hide. Repeats.")]
Labels = Annotated[Path | None, Option(help="A table with one row for each record, in order.")]
Group = Annotated[str | None, Option(metavar="COL", help="The person or recording of each record.")]
Ignore = Annotated[list[str] | None, Option(metavar="COL", help="Not an input. Repeats.")]
Columns = Annotated[str | None, Option(metavar="A,B,…", help="Names for a table without a header.")]
MaxLeak = Annotated[float, Option(help="The most by which an attacker may beat guessing.")]
Bins = Annotated[
    list[str] | None,
    Option(
        metavar="[COL=]SPEC", help="For a number: a count (age=5), edges (age=30,50) or `classes`."
    ),
]
Merge = Annotated[list[str] | None, Option(metavar="COL=A,B", help="Classes to join. Repeats.")]
Combine = Annotated[bool, Option("--combine", help="Also hide the hidden attributes' combination.")]
PaperAttackers = Annotated[bool, Option("--paper-attackers", help="Add PPCO's five attackers.")]
Backbone = Annotated[str | None, Option(metavar="NAME", help="A pretrained model, or its folder.")]
ImageSize = Annotated[int | None, Option(help="The side to which images are stretched.")]
Retain = Annotated[float, Option(help="How much the rest of the record counts; try 1.")]
Epochs = Annotated[int | None, Option(help="The length of training.")]
Seed = Annotated[int, Option(help="Seeds training; the held-out records do not depend on it.")]
AcceptLeak = Annotated[
    float | None, Option(help="Accept a model that did not pass, if its leak is at most this.")
]
Json = Annotated[bool, Option("--json", help="Print JSON.")]


def names(columns: str | None) -> list[str] | None:
    return None if columns is None else [name.strip() for name in columns.split(",")]


def classes(hide: list[str], bins: list[str] | None, merge: list[str] | None) -> dict[str, Any]:
    """`--bins` and `--merge` as the library takes them."""
    merges: dict[str, list[list[str]]] = {}
    for text in merge or []:
        name, _, values = text.partition("=")
        if "," not in values:
            raise InputError(f"--merge takes COLUMN=CLASS,CLASS, not '{text}'.")
        merges.setdefault(name, []).append(values.split(","))
    parsed = {name: _bins(spec) for name, _, spec in (text.rpartition("=") for text in bins or [])}
    if list(parsed) == [""] and isinstance(parsed[""], int):
        return {"bins": parsed[""], "merge": merges}
    if "" in parsed:
        if len(hide) > 1:
            raise InputError("Say which column --bins is for, as in --bins age=30,50.")
        parsed[hide[0]] = parsed.pop("")
    return {"bins": parsed, "merge": merges}


def _bins(spec: str) -> int | list[float] | str:
    """One whole number is a count; with a comma or a point, numbers are edges."""
    try:
        if spec == "classes":
            return spec
        return int(spec) if spec.isdigit() else [float(e) for e in spec.rstrip(",").split(",")]
    except ValueError:
        raise InputError(f"--bins takes a count, edges or 'classes', not '{spec}'.") from None
