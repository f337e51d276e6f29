"""An ONNX graph under construction, from single operators and traced PyTorch modules."""

import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Literal

import numpy as np
import torch
from onnxscript import ir
from pydantic import BaseModel
from torch import Tensor, nn

from privatizer.errors import PrivatizerError

OPSETS = {"": 18, "ai.onnx.ml": 2}
IR_VERSION = 8
LARGEST_FILE = 2**31
RECORDS = "N"

Role = Literal["number", "date", "category", "pixels", "array", "ids", "mask", "noise", "scores"]
Element = Literal["double", "float", "string", "uint8", "int64"]


class Port(BaseModel):
    """An input or output, as the file's metadata describes it."""

    name: str
    kind: Role
    type: Element
    shape: list[int | str] = [RECORDS]
    column: str | None = None
    """The column or attribute. `name` differs from it only to stay unique."""
    classes: list[str] | None = None
    centres: list[float] | None = None
    """For the scores of a number: the value that each class stands for."""


class Graph:
    """Operators are attributes, as in `graph.Add(x, 1.0)`. Plain values become constants."""

    def __init__(self) -> None:
        self.inputs: list[Port] = []
        self.outputs: list[Port] = []
        self._graph = ir.Graph([], [], nodes=[], opset_imports=dict(OPSETS), name="graph")

    def __getattr__(self, operator: str) -> Any:
        def add(*inputs: Any, domain: str = "", **attributes: Any) -> ir.Value:
            values = [v if isinstance(v, ir.Value) else self.constant(v) for v in inputs]
            node = ir.node(operator, values, attributes, domain=domain, graph=self._graph)
            return node.outputs[0]

        return add

    def constant(self, value: Any) -> ir.Value:
        """Python's floats become doubles and its integers int64."""
        array = np.asarray(value)
        if array.dtype.kind == "U":
            return self.Constant(value_strings=value)
        return self.Constant(value=ir.tensor(array))

    def cast(self, value: ir.Value, to: Element) -> ir.Value:
        return self.Cast(value, to=ir.DataType[to.upper()])

    def input(self, port: Port) -> ir.Value:
        self._graph.inputs.append(value := ir.Value())
        self._declare(value, port, self.inputs)
        return value

    def output(self, value: ir.Value, port: Port) -> None:
        self._graph.outputs.append(value := self.Identity(value))
        self._declare(value, port, self.outputs)

    def call(
        self,
        module: nn.Module,
        inputs: Sequence[ir.Value],
        examples: Sequence[Tensor],
        free: int = 1,
    ) -> ir.Value:
        """A module's output. `examples` resemble the inputs, whose first `free` axes may vary."""
        axes = tuple(dict.fromkeys(range(free), torch.export.Dim.DYNAMIC) for _ in examples)
        with _quiet():
            try:
                program = torch.onnx.export(
                    module.eval(), tuple(examples), dynamic_shapes=axes, dynamo=True,
                    opset_version=OPSETS[""], verbose=False,
                )  # fmt: skip
            except torch.onnx.OnnxExporterError as error:
                cause = str(error.__cause__ or error).strip().partition("\n")[0]
                raise PrivatizerError(
                    f"PyTorch cannot export this network to ONNX ({cause}). "
                    "Fit again with a backbone that torch.onnx.export accepts."
                ) from error
        assert program is not None
        traced = program.model.graph
        for placeholder, value in zip(traced.inputs, inputs, strict=True):
            placeholder.replace_all_uses_with(value, replace_graph_outputs=False)
        result, nodes = traced.outputs.pop(), list(traced)
        for weight in traced.initializers.values():
            weight.replace_all_uses_with(self.Constant(value=weight.const_value))
        traced.remove(nodes)
        self._graph.extend(nodes)
        return result

    def serialise(self, metadata: dict[str, str]) -> bytes:
        """The file. PyTorch's stack traces and names, which show paths and code, are left out."""
        taken = {port.name for port in self.inputs + self.outputs}
        prefix = next(p for n in range(1, len(taken) + 2) if not _starts(taken, p := f"{n}/"))
        for i, node in enumerate(self._graph.all_nodes()):
            node.name = node.doc_string = None
            node.metadata_props.clear()
            for j, value in enumerate(node.outputs):
                value.metadata_props.clear()
                if not value.is_graph_output():
                    value.name, value.shape, value.type = f"{prefix}{i}.{j}", None, None
        model = ir.Model(
            self._graph, ir_version=IR_VERSION, producer_name="privatizer", metadata_props=metadata
        )
        tensors = (node.attributes.get_tensor("value") for node in self._graph)
        if sum(tensor.nbytes for tensor in tensors if tensor is not None) >= LARGEST_FILE:
            raise PrivatizerError("One ONNX file holds at most 2 GB. Fit with a smaller backbone.")
        return ir.to_proto(model).SerializeToString()

    def _declare(self, value: ir.Value, port: Port, ports: list[Port]) -> None:
        taken = {"", *(other.name for other in self.inputs + self.outputs)}
        while port.name in taken:
            port.name += "_"
        value.name, value.shape = port.name, ir.Shape(port.shape)
        value.type = ir.TensorType(ir.DataType[port.type.upper()])
        ports.append(port)


def _starts(names: set[str], prefix: str) -> bool:
    return any(name.startswith(prefix) for name in names)


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter warns of its own internals, and of packages that nothing here uses."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)
