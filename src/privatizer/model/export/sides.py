"""The two graphs, privatizer and service, and what their metadata says."""

import copy
import json
from pathlib import Path

import torch
from onnxscript import ir
from pydantic import BaseModel
from torch import Tensor, nn

from privatizer.data.columns import TableSpec
from privatizer.data.inputs import ArraySpec, ImageSpec, Spec
from privatizer.data.pretrained import MOST_TOKENS
from privatizer.evidence.results import Evidence, Verdict
from privatizer.model.export import records
from privatizer.model.export.graph import RECORDS, Graph, Port
from privatizer.model.fitted import Model
from privatizer.model.manifest import TEXT_SCALE
from privatizer.model.storage import WEIGHTS

EXAMPLES = 3
"""The tracer would take an axis of length 0 or 1 for a fixed one."""


class Bound(BaseModel):
    """Balanced accuracies. A secret's classes are not named: they may be people."""

    guess: float
    certified: float | None
    leak_limit: float


class Metadata(BaseModel):
    """Each field is one key of a file's metadata: text as it is, and anything else as JSON."""

    verdict: Verdict
    useful: bool
    method: str
    max_leak: float
    accepted_leak: float
    confidence: float
    hide: dict[str, Bound]
    weights_sha256: str
    release_columns: list[str] | None
    noise_shape: tuple[int, ...] | None
    tokenizer: str | None
    most_tokens: int | None
    inputs: list[Port] = []
    outputs: list[Port] = []

    def of(self, graph: Graph) -> dict[str, str]:
        filled = self.model_copy(update={"inputs": graph.inputs, "outputs": graph.outputs})
        fields = filled.model_dump(mode="json", exclude_none=True)
        return {key: v if isinstance(v, str) else json.dumps(v) for key, v in fields.items()}


def build(model: Model, evidence: Evidence, accepted_leak: float) -> list[bytes]:
    """The privatizer's file and, if an attribute is kept, the service's."""
    pretrained, spec = model.manifest.pretrained, release_spec(model)
    tokenizer = pretrained.name if pretrained and pretrained.texts else None
    flat = isinstance(spec, TableSpec) or len(model.release_shape) == 1
    metadata = Metadata(
        verdict=evidence.verdict,
        useful=evidence.useful,
        method=model.blueprint.settings.method,
        max_leak=evidence.max_leak,
        accepted_leak=accepted_leak,
        confidence=evidence.confidence,
        hide={
            name: Bound(guess=h.guess, certified=h.certified, leak_limit=h.leak_limit)
            for name, h in evidence.hide.items()
        },
        weights_sha256=evidence.hashes[WEIGHTS],
        release_columns=model.columns if flat else None,
        noise_shape=model.networks.encoder.noise_shape,
        tokenizer=Path(tokenizer).name
        if tokenizer and Path(tokenizer).is_absolute()
        else tokenizer,
        most_tokens=MOST_TOKENS if tokenizer else None,
    )
    graphs = [_privatizer(model), _service(model)] if model.blueprint.kept else [_privatizer(model)]
    return [graph.serialise(metadata.of(graph)) for graph in graphs]


def release_spec(model: Model) -> Spec:
    """A release, as the kind of record that the service takes."""
    spec, shape = model.blueprint.inputs, model.release_shape
    if not model.same_space:
        return ArraySpec(shape=shape)
    return ImageSpec(size=shape[:2]) if isinstance(spec, ImageSpec) else spec


def _release_name(model: Model) -> str:
    """The same in both graphs, even where a column is called "release" or "release.age"."""
    spec, name = model.blueprint.inputs, "release"
    columns = spec.columns if isinstance(spec, TableSpec) else []
    while name in (column.name.partition(".")[0] for column in columns):
        name += "_"
    return name


def _privatizer(model: Model) -> Graph:
    graph, encoder = Graph(), model.networks.encoder
    inputs, examples = [_preprocessed(graph, model)], [torch.from_numpy(model.blank(EXAMPLES))]
    if encoder.noise_shape is not None:
        shape: list[int | str] = [RECORDS, *encoder.noise_shape]
        inputs.append(graph.input(Port(name="noise", kind="noise", type="float", shape=shape)))
        examples.append(torch.zeros(EXAMPLES, *encoder.noise_shape))
    release = graph.call(_on_cpu(encoder), inputs, examples)
    if model.table is not None:
        release = graph.Gather(model.table, release)
    spec, name, shape = release_spec(model), _release_name(model), [RECORDS, *model.release_shape]
    if isinstance(spec, TableSpec):
        records.write_columns(graph, spec, release, name)
    elif isinstance(spec, ImageSpec):
        graph.output(release, Port(name=name, kind="pixels", type="uint8", shape=shape))
    else:
        graph.output(release, Port(name=name, kind="array", type="float", shape=shape))
    return graph


def _preprocessed(graph: Graph, model: Model) -> ir.Value:
    """What `Manifest.encode` does."""
    spec, pretrained = model.blueprint.inputs, model.manifest.pretrained
    if pretrained is None:
        return records.read(graph, spec)
    network = _on_cpu(pretrained.network())
    if pretrained.image:
        example = torch.zeros(EXAMPLES, *pretrained.image.size, 3, dtype=torch.uint8)
        return graph.call(network, [records.read(graph, pretrained.image)], [example])
    assert isinstance(spec, TableSpec)
    parts = records.read_columns(graph, spec)
    examples = pretrained.tokens(["a " * 2 * n for n in range(1, EXAMPLES + 1)])
    for i, text in enumerate(pretrained.texts):
        shape: list[int | str] = [RECORDS, f"tokens{i}"]
        tokens = [
            graph.input(Port(name=f"{text}.{k}", kind=k, type="int64", shape=shape, column=text))
            for k in ("ids", "mask")
        ]
        parts.append(graph.Mul(graph.call(network, tokens, examples, free=2), TEXT_SCALE))
    return graph.Concat(*parts, axis=1)


def _service(model: Model) -> Graph:
    graph, spec, start = Graph(), release_spec(model), 0
    example: Tensor = torch.zeros(EXAMPLES, *model.release_shape)
    example = example.byte() if isinstance(spec, ImageSpec) else example
    release = records.read(graph, spec, _release_name(model))
    logits = graph.call(_on_cpu(model.networks.service), [release], [example])
    for kept in model.blueprint.kept:
        size = len(kept.classes)
        port = Port(
            name=kept.name, kind="scores", type="float", shape=[RECORDS, size],
            column=kept.name, classes=kept.classes, centres=kept.centres,
        )  # fmt: skip
        graph.output(graph.Softmax(graph.Slice(logits, [start], [start + size], [1])), port)
        start += size
    return graph


def _on_cpu(module: nn.Module) -> nn.Module:
    return copy.deepcopy(module).cpu()
