"""Do the files compute what PyTorch does? A model holds no records, so some are made up."""

import json
import math

import numpy as np
import onnx
import onnxruntime
import polars as pl
import torch
from PIL import Image

from privatizer.data import cells
from privatizer.data.columns import Column, TableSpec
from privatizer.data.inputs import ImageSpec
from privatizer.data.sources import Records
from privatizer.errors import PrivatizerError
from privatizer.model.export.graph import Port
from privatizer.model.export.records import spellings
from privatizer.model.export.sides import release_spec
from privatizer.model.fitted import Model
from privatizer.networks.coder import Coder
from privatizer.networks.features import Standardised
from privatizer.training import hardware

RECORDS, PRETRAINED_RECORDS = 256, 32
TOLERANCE = 1e-3
TIES = 0.01
"""The share of records that may differ because rounding decides a tie the other way."""


class Session:
    """An exported file in ONNX Runtime."""

    def __init__(self, content: bytes) -> None:
        self.session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
        metadata = self.session.get_modelmeta().custom_metadata_map
        self.inputs = [Port(**port) for port in json.loads(metadata["inputs"])]

    def run(self, arrays: list[np.ndarray]) -> list[np.ndarray]:
        """The first record goes alone, which shows that the number of records is free."""
        feed = {port.name: array for port, array in zip(self.inputs, arrays, strict=True)}
        parts = [
            self.session.run(None, {name: array[rows] for name, array in feed.items()})
            for rows in (slice(1), slice(1, None))
        ]
        return [np.concatenate(pair) for pair in zip(*parts, strict=True)]


def compare(model: Model, privatizer: bytes, service: bytes | None = None) -> None:
    """Raise unless both files agree with the model."""
    rng, encoder = np.random.default_rng(0), model.networks.encoder
    records = made_up(model, rng)
    feed, x = raw_inputs(model, records), [model.manifest.encode(records)]
    if encoder.noise_shape is not None:
        x.append(rng.standard_normal((len(records), *encoder.noise_shape), np.float32))
    tensors = [torch.tensor(part, device=hardware.device()) for part in x]
    with torch.no_grad(), hardware.full_precision():
        output = encoder(*tensors).cpu().numpy()
        scores = encoder.scores(*tensors).cpu().numpy() if isinstance(encoder, Coder) else None
    _agree("release", Session(privatizer).run(feed + x[1:]), _as_sent(model, output)[1])
    if scores is not None:
        # Made-up records may miss some codes. Their scores vouch for those too.
        _agree("codes' scores", Session(_with_scores(privatizer)).run(feed)[-1:], [scores])
    if service is not None:
        if model.table is not None:
            output = np.arange(max(RECORDS, len(model.table))) % len(model.table)
        release, sent = _as_sent(model, output)
        _agree("service", Session(service).run(sent), model.serve(model.read_release(release)))


def raw_inputs(model: Model, records: Records) -> list[np.ndarray]:
    """A table or an array as the privatizer's inputs, in order and without noise."""
    spec, pretrained = model.blueprint.inputs, model.manifest.pretrained
    if not isinstance(records, pl.DataFrame):
        return [np.asarray(records)]
    assert isinstance(spec, TableSpec)
    arrays = _columns(spec, records)
    if pretrained:
        for name in pretrained.texts:
            arrays += [part.numpy() for part in pretrained.tokens(records[name].to_list())]
    return arrays


def made_up(model: Model, rng: np.random.Generator) -> Records:
    """Varied raw records, with gaps, unseen categories, and images of another size."""
    spec, pretrained = model.blueprint.inputs, model.manifest.pretrained
    count = PRETRAINED_RECORDS if pretrained else RECORDS
    spec = pretrained.image if pretrained and pretrained.image else spec
    if isinstance(spec, ImageSpec):
        size = spec.size[1] * 3 // 2 + 1, spec.size[0] - 3
        blobs = (
            rng.integers(256, size=(n, n, 3), dtype=np.uint8) for n in rng.integers(2, 12, count)
        )
        return np.array([Image.fromarray(blob).resize(size) for blob in blobs])
    if isinstance(spec, TableSpec):
        columns = [_made_up_column(column, count, rng) for column in spec.columns]
        for name in pretrained.texts if pretrained else []:
            words = ["the", "good", "bad", "she", "he", "works", "at", "home", "not", "7"]
            texts = [" ".join(rng.choice(words, n)) for n in rng.integers(1, 20, count)]
            columns.append(pl.Series(name, texts))
        return pl.DataFrame(columns)
    x = rng.standard_normal((count, math.prod(spec.shape))) * rng.uniform(0.2, 2, (count, 1))
    for part in model.networks.encoder.modules():
        if isinstance(part, Standardised) and part.width == x.shape[1]:
            standard = torch.tensor(x).view(count, *part.shape).to(part.mean)
            return part.inverse(standard).contiguous().cpu().numpy()
    return x.reshape(count, *spec.shape).astype(np.float32)


def _made_up_column(column: Column, count: int, rng: np.random.Generator) -> pl.Series:
    odd = rng.random(count) < 0.1
    if column.kind == "category":
        unusual = rng.choice([*spellings(column)], count).astype(object)
        unusual[::3] = "never seen before"
        usual = rng.choice(column.categories or [""], count)
        return pl.Series(column.name, np.where(odd, unusual, usual).tolist(), pl.String)
    return column.decode(np.where(odd, np.nan, rng.standard_normal(count)))


def _columns(spec: TableSpec, frame: pl.DataFrame) -> list[np.ndarray]:
    return [
        frame[column.name].cast(pl.String).fill_null("").to_numpy()
        if column.kind == "category"
        else cells.numbers(frame[column.name])
        for column in spec.columns
    ]


def _as_sent(model: Model, output: np.ndarray) -> tuple[Records, list[np.ndarray]]:
    """The release as `apply` gives it, and as the graphs pass it on."""
    if isinstance(spec := release_spec(model), TableSpec):
        return (frame := model.frame(output)), _columns(spec, frame)
    return (release := model.release(output)), [release]


def _with_scores(privatizer: bytes) -> bytes:
    """The same graph, which also gives what its choice of a code rests on."""
    proto = onnx.load_from_string(privatizer)
    choice = [node for node in proto.graph.node if node.op_type == "ArgMax"][-1]
    proto.graph.output.add(name=choice.input[0])
    return proto.SerializeToString()


def _agree(what: str, found: list[np.ndarray], expected: list[np.ndarray]) -> None:
    differs = np.any([~_close(*pair) for pair in zip(found, expected, strict=True)], axis=0)
    if differs.sum() > math.ceil(TIES * len(differs)):
        raise PrivatizerError(
            f"Nothing was written: ONNX Runtime and PyTorch disagree on the {what} for "
            f"{differs.sum()} of {len(differs)} test records. A backbone of your own must treat "
            "each record alone, with no randomness. Otherwise, upgrade torch and onnxscript."
        )


def _close(found: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """For each record. The tolerance follows the values' spread, so an offset hides nothing."""
    if found.shape != expected.shape:
        return np.zeros(len(expected), bool)
    if expected.dtype == object:
        return np.array(
            [cells.key(a) == cells.key(b) for a, b in zip(found, expected, strict=True)]
        )
    spread = np.ma.masked_invalid(expected).std(0).mean()
    slack = 1 if expected.dtype == np.uint8 else TOLERANCE * spread + 1e-6
    close = np.isclose(found, expected, rtol=1e-5, atol=slack, equal_nan=True)
    return close.reshape(len(close), -1).all(1)
