"""The user's existing service, which a filter must suit: a module, or an ONNX file.

docs/filter.md says what a service receives and returns.
"""

import copy
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import torch
from torch import Tensor, nn

from privatizer.data.columns import FIRST_CATEGORY, TableSpec
from privatizer.errors import InputError, require
from privatizer.methods.base import Task
from privatizer.networks.blocks import probabilities
from privatizer.networks.features import OneHot, Pixels, Standardised
from privatizer.networks.filters import Filter
from privatizer.training.loop import evaluate

CHECKED_RECORDS = 2000
ONNX_TYPES = {
    "tensor(float)": np.float32,
    "tensor(double)": np.float64,
    "tensor(int64)": np.int64,
    "tensor(int32)": np.int32,
    "tensor(bool)": np.bool_,
    "tensor(string)": np.object_,
}


class Service:
    """Takes a filter's features and gives logits. It is checked on raw records when it is made."""

    differentiable: bool

    def __init__(self, task: Task, filter: Filter) -> None:
        self.spec, self.filter = task.blueprint.inputs, filter
        self.sizes = task.blueprint.kept_sizes
        examples = task.train.subset(slice(CHECKED_RECORDS))
        try:
            said = evaluate(lambda x: self._answer(filter.features(x)), examples.x)
        except InputError:
            raise
        except Exception as error:  # the user's code, or ONNX Runtime, may raise anything
            raise InputError(
                f"The service fails on these records: {error}\nIt receives {self._received()}."
            ) from error
        order = "; ".join(f"{a.name}: {', '.join(a.classes[:8])}" for a in task.blueprint.kept)
        if said.shape != (len(examples), sum(self.sizes)) or not said.isfinite().all():
            raise InputError(
                f"The service must return records × {sum(self.sizes)} finite logits or "
                f"probabilities ({order}). For {len(examples)} records it gave {tuple(said.shape)}."
            )
        blocks = said.split(self.sizes, 1)
        sums = torch.stack([block.sum(1) for block in blocks])
        self._gives_probabilities = bool(said.min() >= 0 and (sums - 1).abs().max() < 1e-3)
        for attribute, block, classes in zip(
            task.blueprint.kept, blocks, examples.kept.T, strict=True
        ):
            if not _beats_guessing(block.numpy(), classes):
                raise InputError(
                    f"On raw records the service reads '{attribute.name}' no better than guessing. "
                    f"It receives {self._received()}, and its classes must be in order ({order})."
                )

    def __call__(self, features: Tensor) -> Tensor:
        said = self._answer(features)
        return (said + 1e-7).log() if self._gives_probabilities else said

    def read(self, x: Tensor) -> Tensor:
        """Class probabilities from preprocessed records."""
        return probabilities(self(self.filter.features(x)), self.sizes)

    def _answer(self, features: Tensor) -> Tensor:
        raise NotImplementedError

    def _tensor(self, features: Tensor) -> Tensor:
        """The records as one tensor, in the user's own units."""
        own = self.filter.features
        if isinstance(own, Pixels):
            return (features + 1) / 2
        if isinstance(own, Standardised):
            return own.inverse(features)
        assert isinstance(self.spec, TableSpec)
        parts = [
            part[:, FIRST_CATEGORY:] if c.kind == "category" else part * c.scale + c.center
            for c, part in zip(self.spec.columns, features.split(own.sizes, 1), strict=True)
        ]
        return torch.cat(parts, 1)

    def _received(self) -> str:
        own = self.filter.features
        shape = " × ".join(map(str, self._tensor(self.filter.typical[None]).shape[1:]))
        if isinstance(own, Pixels):
            return f"float32 RGB from 0 to 1, records × {shape} (set the side with --image-size)"
        if not isinstance(self.spec, TableSpec):
            return f"float32, records × {shape}"
        names = [
            f"{c.name} (indicators of {', '.join(c.categories)})" if c.categories else c.name
            for c in self.spec.columns
        ]
        return f"float32, records × {shape}: {', '.join(names)}"


class ModuleService(Service):
    """A frozen copy of the user's module. Gradients pass through it."""

    differentiable = True

    def __init__(self, task: Task, filter: Filter) -> None:
        self.module = copy.deepcopy(task.service).to(task.trainer.device)
        self.module.eval().requires_grad_(False)
        super().__init__(task, filter)
        if not self(filter.typical[None].clone().requires_grad_()).requires_grad:
            raise InputError("No gradient passes through the service. Give it as an ONNX file.")

    def _answer(self, features: Tensor) -> Tensor:
        return self.module(self._tensor(features)).float()


class OnnxService(Service):
    """A graph with one input, or with one for each column of a table that it reads."""

    differentiable = False

    def __init__(self, task: Task, filter: Filter) -> None:
        runtime = require("onnxruntime", "onnx")
        options = runtime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        try:
            self.session = runtime.InferenceSession(task.service, options, ["CPUExecutionProvider"])
        except Exception as error:  # ONNX Runtime's errors share no narrower base
            raise InputError(f"Cannot open the service {task.service}: {error}") from error
        scores = [
            output.name
            for output in self.session.get_outputs()
            if output.type in ("tensor(float)", "tensor(double)")
        ]
        if not scores:
            raise InputError(
                f"The service {task.service} has no output that is a tensor of real numbers. "
                "Export its logits or probabilities (with skl2onnx, set zipmap to False)."
            )
        self.output, self.inputs = scores[0], self.session.get_inputs()
        super().__init__(task, filter)

    def _answer(self, features: Tensor) -> Tensor:
        given = self._feed(features.detach())
        size = 1 if self.inputs[0].shape[:1] == [1] else len(features)
        said = [
            self.session.run([self.output], {n: x[i : i + size] for n, x in given.items()})[0]
            for i in range(0, len(features), size)
        ]
        return torch.from_numpy(np.concatenate(said)).to(features)

    def _feed(self, features: Tensor) -> dict[str, np.ndarray]:
        names = [c.name for c in self.spec.columns] if isinstance(self.spec, TableSpec) else []
        unknown = [port.name for port in self.inputs if port.name not in names]
        if unknown and len(self.inputs) == 1:
            return {unknown[0]: _typed(self._tensor(features).cpu().numpy(), self.inputs[0])}
        if unknown:
            raise InputError(
                f"The service has an input '{unknown[0]}'. It must have a single input, or inputs "
                f"named after a table's released columns ({', '.join(names) or 'there are none'})."
            )
        assert isinstance(self.spec, TableSpec) and isinstance(self.filter.features, OneHot)
        frame = self.spec.decode(self.filter.record(features).cpu().numpy())
        frame = frame.with_columns(pl.col(pl.String).fill_null(""))
        return {
            port.name: _typed(frame[port.name].to_numpy(), port).reshape(-1, *port.shape[1:])
            for port in self.inputs
        }


def open_service(task: Task, filter: Filter) -> Service | None:
    if task.service is None:
        return None
    if isinstance(task.service, nn.Module):
        return ModuleService(task, filter)
    if isinstance(task.service, str | Path):
        return OnnxService(task, filter)
    raise InputError("The service must be a PyTorch module or the path of an ONNX file.")


def _typed(values: np.ndarray, port: Any) -> np.ndarray:
    if port.type not in ONNX_TYPES:
        raise InputError(
            f"The service's input '{port.name}' is a {port.type}. "
            f"It must be one of {', '.join(ONNX_TYPES)}."
        )
    return values.astype(ONNX_TYPES[port.type])


def _beats_guessing(scores: np.ndarray, classes: np.ndarray) -> bool:
    """Whether a class's score is higher, on average, for its own records than for all."""
    known = classes >= 0
    centred = scores[known] - scores[known].mean(1, keepdims=True)
    lifts = (centred - centred.mean(0))[np.arange(known.sum()), classes[known]]
    return bool(lifts.mean() > lifts.std() / np.sqrt(len(lifts)))
