"""What every method is given, and what it gives back."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
from pydantic import BaseModel
from torch import Tensor, nn

from privatizer.data.attributes import Attribute
from privatizer.data.inputs import InputSpec
from privatizer.networks.blocks import Encoder
from privatizer.networks.features import Features, OneHot, Pixels, Standardised, features_for
from privatizer.settings import Settings
from privatizer.training.loop import Trainer, as_tensor
from privatizer.training.stages import Examples

STATISTICS_VALUES = 1 << 23


class Blueprint(BaseModel):
    """All that is needed to build a method's networks. It is saved in `model.json`."""

    settings: Settings
    inputs: InputSpec
    kept: list[Attribute]
    hidden: list[Attribute]
    embedded: int = 0
    """How many numbers of an embedded text follow a table's own columns."""

    @property
    def kept_sizes(self) -> list[int]:
        return [len(attribute.classes) for attribute in self.kept]

    @property
    def hidden_sizes(self) -> list[int]:
        return [len(attribute.classes) for attribute in self.hidden]

    def features(self) -> Pixels | Standardised | OneHot:
        return features_for(self.inputs, self.embedded)


class Networks(nn.Module):
    """The trained parts of a model.

    The release is `encoder(x, noise)` or, where there is a table, `table[encoder(x)]`. The service
    maps the release to logits, one block for each kept attribute. Loading gives every tensor the
    shape that was saved, so a size that training chooses needs no other record.
    """

    table: Tensor | None

    def __init__(self, encoder: Encoder, service: nn.Module, table: Tensor | None = None) -> None:
        super().__init__()
        self.encoder, self.service = encoder, service
        self.register_buffer("table", table)


class Figure(BaseModel):
    """A number that a method measures for itself, shown beside the audit and never judged."""

    name: str
    value: float


@dataclass
class Task:
    """A method's whole view of the world. The held-out records are not in it."""

    blueprint: Blueprint
    train: Examples
    validation: Examples
    trainer: Trainer
    forecast: Callable[[int, np.ndarray], float]
    """The leak that the certificate will probably state for a hidden attribute (by position),
    given draws of its classes' code shares: draws × classes × codes."""
    probe: Callable[[np.ndarray, np.ndarray], float]
    """The leak that fresh attackers find, given releases and one hidden attribute's classes."""
    originals: Callable[[np.ndarray], np.ndarray]
    """The given training rows as a same-space release would hold them: images at full size."""
    service: Any = None
    """The user's existing service, for a method that must suit it."""
    cache: dict[str, Any] = field(default_factory=dict)
    """Shared by fits that differ only in their budget."""
    groups: np.ndarray = field(default_factory=lambda: np.empty(0, int))
    """The group of each training record, and then of each validation record."""
    provable: bool = True
    """Whether there are enough records to certify the budget at all."""

    @property
    def settings(self) -> Settings:
        return self.blueprint.settings

    def sample(self) -> Tensor:
        """As many training records as means and spreads need. They are in random order."""
        size = max(256, STATISTICS_VALUES // self.train.x[:1].size)
        return as_tensor(self.train.x[:size]).to(self.trainer.device)

    def adapt(self, *modules: nn.Module) -> None:
        """Move the modules to the device, and fit their `Features` to the training records."""
        sample = self.sample()
        for part in nn.ModuleList(modules).to(self.trainer.device).modules():
            if isinstance(part, Features):
                part.adapt(sample)


class Method(ABC):
    """A way to train a privatizer. It knows no files and no verdicts."""

    options: ClassVar[frozenset[str]] = frozenset()
    """The settings, beyond budget, image size and seed, that this method reads; also `backbone`
    if it takes the user's module and `service` if it takes theirs."""
    images_only: ClassVar[bool] = False
    needs_kept: ClassVar[bool] = True
    same_space: ClassVar[bool] = False
    """Whether the release is always a record like the input, preprocessed like it."""
    resists_reconstruction: ClassVar[bool] = False
    """Whether the audit should also train a decoder."""
    held_out: ClassVar[float] = 0.25
    """The share of the records that the evidence may take."""
    validation: ClassVar[float] = 0.1
    """The share of the rest that the method gets as validation records."""

    def image_side(self, records: int) -> int:
        """The side to which images are stretched, unless the user chooses."""
        return 32

    @abstractmethod
    def build(self, blueprint: Blueprint, module: nn.Module | None) -> Networks:
        """The untrained networks. `module` is the user's own backbone."""

    @abstractmethod
    def train(self, networks: Networks, task: Task) -> Sequence[Figure]:
        """Train them in place, and say what was chosen or seen on the way."""

    def unfiltered(self, networks: Networks) -> nn.Module | None:
        """A network, if training made one, that estimates the kept and then the hidden attributes
        from raw records. It shows what the filter costs and what it prevents."""
        return None

    def measure(self, networks: Networks, task: Task, held_out: Examples) -> Sequence[Figure]:
        """The method's own figures on held-out records, once nothing can change any more."""
        return []
