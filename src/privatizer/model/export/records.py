"""The preprocessing of `privatizer.data`, and a table's decoding, as ONNX operators."""

import numpy as np
import polars as pl
from onnxscript import ir

from privatizer.data import cells
from privatizer.data.columns import FARTHEST, RARE, Column, TableSpec
from privatizer.data.inputs import ImageSpec, Spec
from privatizer.model.export.graph import RECORDS, Graph, Port

FIXED_POINT = 1 << 22
"""Pillow's resampling weights are whole multiples of one over this."""


def read(graph: Graph, spec: Spec, name: str | None = None) -> ir.Value:
    """Declare the raw inputs and return them encoded. `name` is that of a release."""
    if isinstance(spec, TableSpec):
        return graph.Concat(*read_columns(graph, spec, name), axis=1)
    if isinstance(spec, ImageSpec):
        shape: list[int | str] = [RECORDS, "height", "width", 3]
        port = Port(name=name or "pixels", kind="pixels", type="uint8", shape=shape)
        return _resized(graph, graph.input(port), spec.size)
    shape = [RECORDS, *spec.shape]
    return graph.input(Port(name=name or "records", kind="array", type="float", shape=shape))


def read_columns(graph: Graph, spec: TableSpec, name: str | None = None) -> list[ir.Value]:
    """One input for each column, and its encoding as N × 1."""
    return [
        graph.Unsqueeze(_encoded(graph, column, graph.input(_port(column, name))), [1])
        for column in spec.columns
    ]


def write_columns(graph: Graph, spec: TableSpec, matrix: ir.Value, name: str) -> None:
    """One output for each column of an encoded table, as `Column.decode` gives it."""
    for i, column in enumerate(spec.columns):
        encoded = graph.Gather(matrix, i, axis=1)
        if column.kind == "category":
            index = graph.cast(graph.Round(encoded), "int64")
            value = graph.Gather(["", "", *column.categories], index)
        else:
            value = graph.Add(graph.Mul(graph.cast(encoded, "double"), column.scale), column.center)
            there, back = (graph.Mul, graph.Div) if column.digits >= 0 else (graph.Div, graph.Mul)
            power = 10.0 ** abs(column.digits)
            value = back(graph.Round(there(value, power)), power)
        graph.output(value, _port(column, name))


def spellings(column: Column) -> dict[str, int]:
    """The usual ways to write each category and a gap, with the index that `encode` gives them."""
    keys = [*column.categories, *map(cells.key, column.categories), *cells.GAPS, "NaN", "NaT"]
    cased = {
        variant
        for text in [*keys, "1", "0"]
        for variant in (text, text.lower(), text.upper(), text.title(), text.capitalize())
    }
    cased |= {text + (".0" if text.isdigit() else ".") for text in cased}
    texts = sorted(cased | {f" {text}" for text in cased} | {f"{text} " for text in cased})
    indices = column.encode(pl.Series(column.name, texts), start=1).astype(int).tolist()
    return {text: index for text, index in zip(texts, indices, strict=True) if index != RARE}


def _port(column: Column, prefix: str | None) -> Port:
    name = f"{prefix}.{column.name}" if prefix else column.name
    if column.kind != "category":
        return Port(name=name, kind=column.kind, type="double", column=column.name)
    return Port(
        name=name, kind="category", type="string", column=column.name, classes=column.categories
    )


def _encoded(graph: Graph, column: Column, raw: ir.Value) -> ir.Value:
    if column.kind == "category":
        known = spellings(column)
        index = graph.LabelEncoder(
            raw, domain="ai.onnx.ml", keys_strings=list(known),
            values_int64s=list(known.values()), default_int64=RARE,
        )  # fmt: skip
        return graph.cast(index, "float")
    scaled = graph.cast(graph.Div(graph.Sub(raw, column.center), column.scale), "float")
    limited = graph.Clip(scaled, np.float32(-FARTHEST), np.float32(FARTHEST))
    return graph.Where(graph.Less(graph.Abs(raw), np.inf), limited, np.float32(np.nan))


def _resized(graph: Graph, pixels: ir.Value, size: tuple[int, int]) -> ir.Value:
    """Pillow's BOX filter, bit for bit: along the width, rounded, then along the height."""
    planes = graph.cast(graph.Transpose(pixels, perm=[0, 3, 1, 2]), "float")
    narrow = graph.Transpose(_box_means(graph, planes, size[1]), perm=[0, 1, 3, 2])
    small = _box_means(graph, graph.cast(narrow, "float"), size[0])
    return graph.Transpose(graph.cast(small, "uint8"), perm=[0, 3, 2, 1])


def _box_means(graph: Graph, values: ir.Value, length: int) -> ir.Value:
    """Bring the last axis to `length`. The sums are of whole numbers, so they are exact."""
    given = graph.cast(graph.Gather(graph.Shape(values), -1), "double")
    scale = graph.Div(given, float(length))
    span = graph.Max(scale, 1.0)
    centres, half = graph.Mul(np.arange(length) + 0.5, scale), graph.Mul(span, 0.5)
    places = graph.Unsqueeze(graph.Range(0.0, given, 1.0), [1])
    offsets = graph.Mul(graph.Add(graph.Sub(places, centres), 0.5), graph.Div(1.0, span))
    first, end = (
        graph.cast(graph.cast(graph.Add(edge(centres, half), 0.5), "int64"), "double")
        for edge in (graph.Sub, graph.Add)
    )
    # Pillow tests both, and at a tie they can differ in the last bit.
    in_box = graph.And(graph.Greater(offsets, -0.5), graph.LessOrEqual(offsets, 0.5))
    in_reach = graph.And(graph.GreaterOrEqual(places, first), graph.Less(places, end))
    members = graph.cast(graph.And(in_box, in_reach), "float")
    counts = graph.Max(graph.cast(graph.ReduceSum(members, [0]), "double"), 1.0)
    weights = graph.Div(
        graph.cast(
            graph.cast(graph.Add(graph.Div(float(FIXED_POINT), counts), 0.5), "int64"), "double"
        ),
        float(FIXED_POINT),
    )
    sums = graph.cast(graph.MatMul(values, members), "double")
    return graph.cast(graph.Add(graph.Mul(sums, weights), 0.5), "int64")
