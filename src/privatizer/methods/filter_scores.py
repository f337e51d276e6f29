"""A filter's networks, and the figures that Bertran et al. give for them."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from privatizer.data.attributes import Attribute
from privatizer.data.rows import Rows
from privatizer.methods.base import Blueprint, Networks, Task
from privatizer.methods.readings import Nats, Reader, Reading, fresh_estimator, read
from privatizer.methods.service import Service
from privatizer.networks.coder import Estimator
from privatizer.networks.filters import Classifier, Filter, filter_for
from privatizer.training.loop import evaluate
from privatizer.training.stages import Examples

MANY_CLASSES = 20
"""From so many classes on, accuracy is top-5."""
MOST_RELEASED_VALUES = 1 << 27
FIXED, ADAPTED, FRESH = range(3)
"""The order of the classifiers in a reading."""


class Pair(nn.Module):
    """A classifier of the kept attributes and one of the hidden, as one reader."""

    def __init__(self, kept: Reader, hidden: Reader) -> None:
        super().__init__()
        self.kept, self.hidden = kept, hidden

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([self.kept(x), self.hidden(x)], 1)


class FilterNetworks(Networks):
    """The filter q_θ, and classifiers of raw and of filtered records.

    In the slides' letters, `fixed_task` is p_φ(U|X), `service` p_ψ(U|Y) and `adversary` p_η(S|Y).
    `fixed_secret` is p_η as it was before there was a filter.
    """

    encoder: Filter
    service: Classifier

    def __init__(self, blueprint: Blueprint) -> None:
        def classifier(sizes: list[int]) -> Classifier:
            return Classifier(blueprint.features(), sum(sizes))

        kept, hidden = blueprint.kept_sizes, blueprint.hidden_sizes
        super().__init__(
            filter_for(blueprint.inputs, blueprint.settings.width, kept), classifier(kept)
        )
        self.fixed_task = Estimator(classifier(kept), kept)
        self.fixed_secret = Estimator(classifier(hidden), hidden)
        self.adversary = classifier(hidden)

    def fixed(self, existing: Service | None = None) -> Pair:
        return Pair(existing.read if existing else self.fixed_task, self.fixed_secret)

    def adapted(self) -> Pair:
        task = Estimator(self.service, self.fixed_task.sizes)
        secret = Estimator(self.adversary, self.fixed_secret.sizes)
        return Pair(task, secret).to(self.encoder.erased.device)

    def released(self, examples: Examples) -> Examples:
        """The examples in the very form that is released, though with seeded noise."""

        def release(x: Tensor) -> Tensor:
            return self.encoder(x, torch.randn(len(x), *self.encoder.noise_shape, device=x.device))

        examples = examples.subset(slice(MOST_RELEASED_VALUES // examples.x[:1].size))
        return replace(examples, x=Rows.all(evaluate(release, examples.x).numpy()))


@dataclass(frozen=True)
class Score:
    """One attribute, on one version of the records. Accuracies are plain, as in the slides."""

    attribute: Attribute
    top: int
    guess: float
    fixed: float
    adapted: float
    """Of the retrained classifier, or the adversarial one."""
    fresh: float
    nats: Nats
    """From all three classifiers together, calibrated on the validation records."""


class Panel:
    """The fixed and the adapted classifiers, and a fresh one, for raw or for released records."""

    def __init__(
        self, networks: FilterNetworks, task: Task, existing: Service | None, raw: bool = False
    ) -> None:
        self._form = (lambda examples: examples) if raw else networks.released
        self._task = replace(
            task, train=self._form(task.train), validation=self._form(task.validation)
        )
        adapted = networks.fixed() if raw else networks.adapted()
        self._readers = [networks.fixed(existing), adapted, fresh_estimator(self._task)]
        self._checked = read(self._readers, task, self._task.validation)

    def scores(self, examples: Examples | None = None) -> tuple[list[Score], list[Score]]:
        """Of the kept and of the hidden attributes; by default on the validation records."""
        blueprint, found = self._task.blueprint, self._checked
        if examples is not None:
            found = read(self._readers, self._task, self._form(examples))
        scores = list(map(_score, blueprint.kept + blueprint.hidden, self._checked, found))
        return scores[: len(blueprint.kept)], scores[len(blueprint.kept) :]


def _score(attribute: Attribute, checked: Reading, found: Reading) -> Score:
    top = 5 if len(attribute.classes) >= MANY_CLASSES else 1
    fixed, adapted, fresh = (found.accuracy(i, top) for i in (FIXED, ADAPTED, FRESH))
    nats = found.information(checked.calibration())
    return Score(attribute, top, found.guess(top), fixed, adapted, fresh, nats)
