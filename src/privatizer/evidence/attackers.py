"""Fresh attackers. Each trains on known releases and gives class probabilities for others."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from scipy.special import softmax
from torch import Tensor, nn

from privatizer.data.rows import Rows
from privatizer.networks.backbones import WIDTH, convolutions, temporal_convolutions
from privatizer.networks.blocks import cross_entropies
from privatizer.networks.features import has_channels_last
from privatizer.training import hardware
from privatizer.training.loop import Trainer, evaluate
from privatizer.training.stages import Batch, Examples, Stage, Step

MOST_COMPONENTS = 512
MOST_NEIGHBOURS = 5000


@dataclass(frozen=True)
class Attack:
    """One attacker's problem. Releases may have any shape; every class from 0 up has a record."""

    known: np.ndarray
    classes: np.ndarray
    weights: np.ndarray
    target: np.ndarray
    components: int | None = None
    """If set, the attackers that take flat vectors see only so many principal components."""

    @property
    def size(self) -> int:
        return int(self.classes.max()) + 1

    @cached_property
    def standardised(self) -> tuple[np.ndarray, np.ndarray]:
        """Known and target releases at spread 1, in float64: shrinking a feature hides nothing."""
        known, target = (
            np.array(x, np.float64).reshape(len(x), -1) for x in (self.known, self.target)
        )
        if not (np.isfinite(known).all() and np.isfinite(target).all()):
            known, target = _with_gaps_marked(known, target)
        largest = np.maximum(np.abs(known).max(0), np.finfo(float).tiny)
        mean = (known := known / largest).mean(0)
        spread = np.where(np.ptp(known, axis=0) > 0, known.std(0), np.inf)
        with np.errstate(over="ignore", invalid="ignore"):
            target = np.nan_to_num((target / largest - mean) / spread).clip(-1e6, 1e6)
        return (known - mean) / spread, target

    @cached_property
    def flat(self) -> tuple[np.ndarray, np.ndarray]:
        known, target = self._leading(self.components) if self.components else self.standardised
        return known.astype(np.float32), target.astype(np.float32)

    @cached_property
    def ranked(self) -> tuple[np.ndarray, np.ndarray]:
        """Each feature's order alone, which a sentinel such as 9999999999 cannot blur."""
        both = np.concatenate([self.known, self.target]).reshape(-1, self.known[0].size)
        if both.dtype != np.uint8:
            both = np.column_stack([np.unique(c, return_inverse=True)[1] for c in both.T])
        both = both.astype(np.float32)
        return both[: len(self.known)], both[len(self.known) :]

    @cached_property
    def narrow(self) -> tuple[Tensor, Tensor]:
        """At most `MOST_COMPONENTS` wide, in float64."""
        known, target = self._leading(self.components or MOST_COMPONENTS)
        return torch.from_numpy(known), torch.from_numpy(target)

    def _leading(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        known, target = self.standardised
        if known.shape[1] <= count:
            return known, target
        with hardware.seeded(0):
            sample = torch.from_numpy(known[:MOST_NEIGHBOURS]).float()
            axes = torch.svd_lowrank(sample, min(count, len(sample)), niter=1)[2].double()
        known, target = ((torch.from_numpy(x) @ axes).numpy() for x in (known, target))
        scale = known.std() or 1
        return known / scale, target / scale


Attacker = Callable[[Attack], np.ndarray]


def counting(attack: Attack) -> np.ndarray:
    """Looks each release up among the known ones. Given enough records, nothing does better."""
    codes = distinct(np.concatenate([attack.known, attack.target]))
    table = np.zeros((codes.max() + 1, attack.size))
    np.add.at(table, (codes[: len(attack.known)], attack.classes), attack.weights)
    table += 1e-6 * table.sum(0) / table.sum()
    return (table / table.sum(1, keepdims=True))[codes[len(attack.known) :]]


def linear(attack: Attack, penalty: float = 1.0) -> np.ndarray:
    from sklearn.linear_model import LogisticRegression

    known, target = attack.flat
    with warnings.catch_warnings(action="ignore"):
        model = LogisticRegression(C=1 / penalty, max_iter=150).fit(
            known, attack.classes, attack.weights
        )
    return model.predict_proba(target)


def shrunk_linear(attack: Attack) -> np.ndarray:
    """Does better where features are many and records few."""
    return linear(attack, penalty=max(10, attack.flat[0].shape[1] / 10))


def discriminant(attack: Attack) -> np.ndarray:
    """Linear, on whitened features: finds a secret in a tiny difference between two of them."""
    known, target = attack.narrow
    means, residuals = _class_means(attack)
    covariance = residuals.T @ residuals / len(known)
    ridge = max(1e-12, (known.shape[1] / len(known)) ** 4)
    directions = torch.linalg.solve(covariance + ridge * torch.eye(len(covariance)), means.T)
    scores = target @ directions - (means * directions.T).sum(1) / 2
    return softmax(scores.numpy() + np.log(np.bincount(attack.classes, attack.weights)), axis=1)


def quadratic(attack: Attack) -> np.ndarray:
    """One Gaussian a class: finds a secret spread thinly over many variances."""
    known, target = attack.narrow
    means, residuals = _class_means(attack)
    width = known.shape[1]
    pooled = residuals.T @ residuals / len(known)
    ridge = 1e-6 * torch.eye(width)  # the same for each class, or unused directions would decide
    scores = []
    for s, mean in enumerate(means):
        own = residuals[attack.classes == s]
        covariance = (own.T @ own + 4 * width * pooled) / (len(own) + 4 * width)
        factor = torch.linalg.cholesky(covariance + ridge)
        whitened = torch.linalg.solve_triangular(factor, (target - mean).T, upper=False)
        scores.append(-whitened.square().sum(0) / 2 - factor.diagonal().log().sum())
    prior = np.log(np.bincount(attack.classes, attack.weights))
    return softmax(torch.stack(scores, 1).numpy() + prior, axis=1)


def trees(attack: Attack) -> np.ndarray:
    import lightgbm

    known, target = attack.flat if attack.components else attack.ranked
    rounds = int(np.clip(500 / attack.size, 10, 100))
    options = {
        "objective": "binary" if attack.size == 2 else "multiclass",
        "num_class": 1 if attack.size == 2 else attack.size,
        "learning_rate": min(0.25, 10 / rounds),
        "lambda_l2": 1.0,
        "feature_fraction": min(1, 60 / known.shape[1]),
        "max_bin": 255 if known.shape[1] <= 128 else 63,
        "num_threads": torch.get_num_threads(),
        "force_col_wise": True,
        "deterministic": True,
        "verbose": -1,
    }
    data = lightgbm.Dataset(known, attack.classes, weight=attack.weights, params=options)
    if not data.construct().num_feature() or not np.ptp(known, axis=0).any():
        return np.full((len(target), attack.size), 1 / attack.size)
    found = np.asarray(lightgbm.train(options, data, rounds).predict(target))
    return np.column_stack([1 - found, found]) if attack.size == 2 else found


def neighbours(attack: Attack) -> np.ndarray:
    known, target = (x.float() for x in attack.narrow)
    known = known[:MOST_NEIGHBOURS]
    votes = (np.eye(attack.size)[attack.classes] * attack.weights[:, None])[: len(known)]
    count = int(np.clip(len(known) / attack.size / 4, 1, len(known) ** 0.5))
    nearest = [
        torch.cdist(part, known).topk(count, largest=False)[1] for part in target.split(1024)
    ]
    totals = np.concatenate([votes[rows.numpy()].sum(1) for rows in nearest])
    return totals / totals.sum(1, keepdims=True)


def network(attack: Attack) -> np.ndarray:
    known, target = attack.flat
    with hardware.seeded(0):
        layers = nn.Linear(known.shape[1], 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU()
        model = nn.Sequential(*layers, nn.Linear(128, attack.size))
    rate = 3e-3 / max(1, known.shape[1] / 64) ** 0.5
    return _trained(model, known, target, attack, rate, epochs=60, stop_early=True)


def convolutional(attack: Attack) -> np.ndarray:
    """For images (three axes a record) and sequences (two)."""
    shape = attack.known.shape[1:]
    known, target = (
        x[:, : np.prod(shape)].astype(np.float32).reshape(-1, *shape) for x in attack.standardised
    )
    if has_channels_last(shape):
        known, target = known.transpose(0, 3, 1, 2), target.transpose(0, 3, 1, 2)
    with hardware.seeded(0):
        if len(shape) == 3:
            body, width = convolutions(known.shape[1:])
        else:
            body, width = temporal_convolutions(shape[0]), 2 * WIDTH
        model = nn.Sequential(body, nn.Dropout(0.3), nn.Linear(width, attack.size))
    epochs = 8 if attack.components else int(np.clip(24_000 // len(known), 10, 30))
    return _trained(model, known, target, attack, 2.5e-3, epochs, stop_early=False)


def attackers_for(release: np.ndarray, values: int) -> dict[str, Attacker]:
    """The attackers that suit a release with so many distinct `values`."""
    chosen: dict[str, Attacker] = (
        {"counting": counting} if is_countable(values, len(release)) else {}
    )
    chosen |= {"linear": linear, "boosted trees": trees}
    if values * 30 <= len(release) or values <= 2:  # counting is then as good as any
        return chosen
    chosen |= {"shrunk linear": shrunk_linear, "discriminant": discriminant, "quadratic": quadratic}
    chosen |= {"neural network": network, "nearest neighbours": neighbours}
    return chosen | ({"convolutional": convolutional} if release.ndim > 2 else {})


def is_countable(values: int, records: int) -> bool:
    return values <= max(2, records / 4)


def distinct(release: np.ndarray) -> np.ndarray:
    """A number for each record that equal releases share. Equal means the same bytes."""
    flat = np.ascontiguousarray(release.reshape(len(release), -1))
    rows = flat.view(np.dtype((np.void, flat[0].nbytes)))[:, 0]
    return np.unique(rows, return_inverse=True)[1]


def _with_gaps_marked(known: np.ndarray, target: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where the gaps are can be the leak, so it becomes features of its own."""
    both = np.concatenate([known, target])
    gaps = ~np.isfinite(both)
    filled = np.where(gaps, np.ma.masked_invalid(known).mean(0).filled(0), both)
    kinds = np.nan_to_num(both, nan=1, posinf=2, neginf=3) * gaps
    both = np.hstack([filled, kinds[:, gaps.any(0)]])
    return both[: len(known)], both[len(known) :]


def _class_means(attack: Attack) -> tuple[Tensor, Tensor]:
    known, classes = attack.narrow[0], torch.from_numpy(attack.classes)
    sums = known.new_zeros(attack.size, known.shape[1]).index_add_(0, classes, known)
    means = sums / torch.bincount(classes)[:, None]
    return means, known - means[classes]


def _trained(
    model: nn.Module,
    known: np.ndarray,
    target: np.ndarray,
    attack: Attack,
    rate: float,
    epochs: int,
    stop_early: bool,
) -> np.ndarray:
    sizes, classes = [attack.size], attack.classes[:, None]
    examples = Examples(Rows.all(known), classes, classes[:, :0], attack.weights)
    spare = len(known) // 8 if stop_early and len(known) >= 80 else 0
    checks = examples.subset(slice(spare))

    def loss(batch: Batch) -> Tensor:
        return cross_entropies(model(batch.x), batch.kept, sizes, batch.weights)

    def errors() -> float:
        return float(
            checks.weights @ (evaluate(model, checks.x).argmax(1).numpy() != checks.kept[:, 0])
        )

    step = Step(model.parameters(), loss, rate=rate, decay=0.05, orthogonal=True)
    stage = Stage(
        "Training an attacker", [model], [step], epochs, 64, anneal=True, half=known.ndim == 4
    )
    if stop_early:
        size = int(np.clip(len(known) // 24, 32, 256))
        stage = Stage(stage.name, [model], [step], epochs, size)
    if spare:
        stage.validate, stage.patience = errors, 5 if attack.components else 10
    Trainer().run(stage, examples.subset(slice(spare, None)))
    return evaluate(model, target).softmax(1).numpy()
