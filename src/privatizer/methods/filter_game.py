"""The objective of Bertran et al., and the steps in which filter and classifiers take turns."""

import copy
import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from privatizer.methods.base import Task
from privatizer.methods.filter_scores import FilterNetworks
from privatizer.methods.readings import log_priors, reading
from privatizer.methods.service import Service
from privatizer.networks.blocks import cross_entropies, probabilities
from privatizer.networks.filters import logits_of_features
from privatizer.theory import entropy
from privatizer.training.loop import evaluate
from privatizer.training.stages import Batch, Stage, Step

WEIGHT = 50.0
"""λ for a secret of one bit. A larger secret starts further over its budget, and gets less."""
STRIDE = 0.03
"""In nats, for attributes of one bit."""
FILTER_RATE, CLASSIFIER_RATE = 1e-3, 2e-3
LEAST_TRUST = 0.2
"""An adversary that is fooled for a moment must still give the filter a gradient."""
LEAST_DOUBT = 0.2
"""So must one that is sure and right: its mean 1 − p(s|y) is raised to this."""
CALIBRATION_RECORDS = 4000


class Budget(nn.Module):
    """The penalty max(0, I(S;Y) − k)² for one hidden attribute.

    The adversary is surer of training records than it has a right to be, so its evidence counts
    only as far as it holds on validation records: that is `trust`. `target` stands for k.
    It never lies more than `stride` below the present leak: the authors step k down too, since a
    far one makes the filter destroy everything at once.
    """

    prior: Tensor
    trust: Tensor
    target: Tensor
    seen: Tensor
    """A running mean of the leak that the adversary reads."""

    def __init__(self, prior: np.ndarray, nats: float, stride: float = math.inf) -> None:
        super().__init__()
        self.stride = stride
        for name, value in (("prior", prior), ("trust", 1), ("target", nats), ("seen", 0)):
            self.register_buffer(name, torch.tensor(value, dtype=torch.float32))

    def forward(self, logits: Tensor, classes: Tensor, weights: Tensor) -> Tensor:
        """I(S;Y) is the mean of KL(p_η(S|Y) ‖ p(S)), over the records whose class is known.

        Its gradient is that of log p_η(s|Y) at the true class: the gradient of its log odds, times
        1 − p. The divergence's own gradient would only make this one adversary unsure, and would
        count noise as a leak.
        """
        weights = weights * (classes >= 0)
        weights = weights / weights.sum().clamp(min=1e-6)
        posterior = (self.prior + self.trust * (logits - self.prior)).log_softmax(1)
        leaked = divergence(posterior.detach(), self.prior[None]) @ weights
        self.seen.lerp_(leaked, 0.1)
        truth = classes.clamp(min=0)[:, None]
        others = posterior.scatter(1, truth, -torch.inf).logsumexp(1)
        odds = posterior.gather(1, truth)[:, 0] - others
        doubt = (-odds.detach()).sigmoid()
        read = odds @ (weights * (doubt + (LEAST_DOUBT - doubt @ weights).relu()))
        target = self.target.maximum(leaked - self.stride)
        return (leaked + (read - read.detach()) - target).relu().square()

    def correct(self, miss: float) -> None:
        """Move the target that was in force, given by how much a fresh classifier exceeds k."""
        self.target.copy_(self.target.maximum(self.seen - self.stride) - miss)
        self.stride *= 3 if miss > 0 else 1


class Game:
    """Makes the stages of the filter's training."""

    def __init__(
        self, networks: FilterNetworks, task: Task, existing: Service | None, nats: float
    ) -> None:
        self.networks, self.task, self.existing = networks, task, existing
        self.kept_sizes, self.hidden_sizes = task.blueprint.kept_sizes, task.blueprint.hidden_sizes
        priors, kept = log_priors(task), len(self.kept_sizes)
        bits = [max(1, entropy(np.exp(prior)) / np.log(2)) for prior in priors]
        wanted, secret = sum(bits[:kept]), max(bits[kept:])
        self.weight = WEIGHT / secret**2 if task.settings.weight is None else task.settings.weight
        self.budgets = [Budget(prior, nats, STRIDE * wanted * secret) for prior in priors[kept:]]
        self.surrogate: nn.Module | None = None
        """Imitates a service that passes no gradients, and passes them in its place."""
        if existing and not existing.differentiable:
            self.surrogate = copy.deepcopy(networks.service.body)

    def distillation(self, epochs: int) -> Stage:
        """The surrogate learns the service's answers before the filter relies on it."""
        assert self.surrogate is not None
        step = Step(self.surrogate.parameters(), self._imitation, rate=CLASSIFIER_RATE)
        return self._stage("Imitating the service", [self.surrogate], [step], epochs)

    def round(self, epochs: int) -> Stage:
        networks = self.networks
        learners = [(networks.adversary.body, self._attack), (networks.service.body, self._serve)]
        learners += [(self.surrogate, self._imitation)] if self.surrogate else []
        steps = [Step(n.parameters(), loss, 1, CLASSIFIER_RATE, 0.05) for n, loss in learners]
        steps[0].orthogonal, steps[0].repeats = True, 1 + networks.adversary.convolutional
        steps.append(Step(networks.encoder.parameters(), self._objective, rate=FILTER_RATE))
        modules = [networks.encoder, *self.budgets, *(network for network, _ in learners)]
        stage = self._stage("Training the filter", modules, steps, epochs)
        stage.after_epoch = self._calibrate
        return stage

    def _stage(self, name: str, modules: list[nn.Module], steps: list[Step], epochs: int) -> Stage:
        return Stage(name, modules, steps, epochs, self.networks.service.batch_size, anneal=True)

    def _objective(self, batch: Batch) -> Tensor:
        """KL(p_φ(U|X) ‖ p(U|Y)) + λ · penalty.

        For p(U|Y) the slides take p_ψ, and the authors' code the unchanged p_φ. Each counts half,
        so that the release suits both an existing service and a retrained one.
        """
        filtered, wanted = batch.once(self._filtered), batch.once(self._wanted)
        unchanged = self.surrogate or self._fixed
        lost = sum(
            self._mismatch(wanted, classifier(filtered), batch) / 2
            for classifier in (unchanged, self.networks.service.body)
        )
        blocks = self.networks.adversary.body(filtered).split(self.hidden_sizes, 1)
        excess = sum(
            budget(logits, classes, batch.weights)
            for budget, logits, classes in zip(self.budgets, blocks, batch.hidden.T, strict=True)
        )
        return torch.as_tensor(lost + self.weight * excess)

    def _attack(self, batch: Batch) -> Tensor:
        logits = self.networks.adversary.body(batch.once(self._filtered).detach())
        return cross_entropies(logits, batch.hidden, self.hidden_sizes, batch.weights)

    def _serve(self, batch: Batch) -> Tensor:
        logits = self.networks.service.body(batch.once(self._filtered).detach())
        return cross_entropies(logits, batch.kept, self.kept_sizes, batch.weights)

    def _imitation(self, batch: Batch) -> Tensor:
        assert self.surrogate is not None
        filtered = batch.once(self._filtered).detach()
        answers = batch.once(self._wanted), self._fixed(filtered)
        imitated = self.surrogate(torch.cat([batch.once(self._raw), filtered])).chunk(2)
        on_raw, on_filtered = map(self._mismatch, answers, imitated, [batch] * 2)
        return on_raw + on_filtered

    def _raw(self, batch: Batch) -> Tensor:
        return self.networks.service.prepare(batch.x, augment=True)

    def _filtered(self, batch: Batch) -> Tensor:
        return self.networks.encoder.sample(batch.once(self._raw))

    @torch.no_grad()
    def _wanted(self, batch: Batch) -> Tensor:
        return self._fixed(batch.once(self._raw))

    def _fixed(self, features: Tensor) -> Tensor:
        """The logits of p_φ: the user's service if there is one."""
        if self.existing:
            return self.existing(features)
        return logits_of_features(self.networks.fixed_task, features)

    def _mismatch(self, wanted: Tensor, found: Tensor, batch: Batch) -> Tensor:
        blocks = (logits.split(self.kept_sizes, 1) for logits in (wanted, found))
        return (torch.stack(list(map(divergence, *blocks))).sum(0) * batch.weights).mean()

    def _calibrate(self) -> None:
        checks = self.networks.released(self.task.validation.subset(slice(CALIBRATION_RECORDS)))
        sizes: Sequence[int] = self.hidden_sizes
        said = probabilities(evaluate(self.networks.adversary, checks.x), sizes).split(sizes, 1)
        for budget, block, classes in zip(self.budgets, said, checks.hidden.T, strict=True):
            found = reading(
                block[None].numpy(), budget.prior.cpu().numpy(), classes, checks.weights
            )
            budget.trust.lerp_(budget.trust.new_tensor(max(LEAST_TRUST, *found.calibration())), 0.5)


def divergence(first: Tensor, second: Tensor) -> Tensor:
    """KL(first ‖ second) of each row of two sets of logits."""
    first, second = first.log_softmax(1), second.log_softmax(1)
    return (first.exp() * (first - second)).sum(1)
