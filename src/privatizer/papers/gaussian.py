"""PPCO's Figure 7: a trained linear privatizer beside the best that any can do (section VII-E)."""

from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl
import torch
from matplotlib.figure import Figure
from torch import Tensor, nn

from privatizer.data.sources import Source
from privatizer.methods.adversarial import algorithm_2
from privatizer.methods.base import Networks
from privatizer.methods.penalties import ClassOverlap
from privatizer.networks.blocks import Encoder, cross_entropies
from privatizer.papers import comparison
from privatizer.papers.comparison import Contender, Outcome, Protocol, Splits
from privatizer.papers.runner import Experiment, Workspace
from privatizer.report.tradeoff_plot import Point, Series, plot_tradeoff
from privatizer.theory import PAPER_MIXTURE, Errors, best_map, errors
from privatizer.training import hardware
from privatizer.training.loop import Trainer, evaluate
from privatizer.training.stages import Batch, Examples, Stage, Step

TRAINING, ADVERSARY, TEST = 40_000, 40_000, 10_000
WEIGHTS = (0.01, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.99)
HIDDEN_WIDTH = 6
SETTLING_RATE = 0.03


class LinearProtocol(Protocol):
    weights: tuple[float, ...]
    epochs: int
    batch_size: int


class LinearOutcome(Outcome):
    angle: float
    """Of the trained map, in degrees. Signs make no difference, so it lies from 0 to 90."""
    best_accuracy: float
    best_attack: float
    """What the best service and the best attacker reach on that map: Equations 22 and 23."""
    distance: float
    """From (`attack`, `accuracy`) to the theoretical curve."""


class Direction(Encoder):
    """Z = AX, with A of unit length: a shorter A would lower the penalty and hide nothing."""

    def __init__(self) -> None:
        super().__init__()
        self.row = nn.Parameter(nn.functional.normalize(torch.randn(1, 2)))

    def forward(self, x: Tensor, noise: Tensor | None = None) -> Tensor:
        return x @ (self.row / self.row.norm()).T


def plan(full: bool) -> Experiment:
    splits = draw()
    shared = Protocol.of(splits, full, 5 if full else 1, [Contender.of("code")])
    protocol = LinearProtocol(
        **dict(shared), weights=WEIGHTS, epochs=100 if full else 25, batch_size=256
    )
    runs = {
        f"linear-{weight:g}-repeat-{repeat}": partial(linear_run, splits, protocol, weight, repeat)
        for repeat in range(protocol.repeats)
        for weight in protocol.weights
    }
    return Experiment(
        protocol, runs | comparison.runs(splits, shared), comparison.summarise, _plots
    )


def draw(training: int = TRAINING, adversary: int = ADVERSARY, test: int = TEST) -> Splits:
    x, kept, hidden = PAPER_MIXTURE.sample(training + adversary + test, np.random.default_rng(0))
    source = Source(x.astype(np.float32), pl.DataFrame({"kept": kept, "hidden": hidden}))
    parts = source.take(slice(training)), source.take(slice(training, None))
    return Splits("kept", "hidden", *parts, adversary)


def train_linear(
    train: Source, weight: float, epochs: int, batch_size: int, trainer: Trainer
) -> Networks:
    """Algorithm 2 with the losses weighed (1 - λ, λ).

    The map never stops circling its optimum by a few degrees, so the service then learns on the
    last map alone, just as the attackers do.
    """
    examples = Examples.of(np.asarray(train.records), train.labels["kept"], train.labels["hidden"])
    with hardware.seeded(trainer.seed):
        service = nn.Sequential(nn.Linear(1, HIDDEN_WIDTH), nn.ReLU(), nn.Linear(HIDDEN_WIDTH, 2))
        networks = Networks(Direction(), service)
        estimator = ClassOverlap(1, np.bincount(examples.hidden[:, 0]).tolist(), [HIDDEN_WIDTH])
    stage = algorithm_2(networks, [estimator], [2], weight, epochs, task_weight=1 - weight)
    trainer.run(replace(stage, batch_size=batch_size), examples)

    def loss(batch: Batch) -> Tensor:
        return cross_entropies(service(networks.encoder(batch.x)), batch.kept, [2])

    step = Step(service.parameters(), loss, rate=SETTLING_RATE)
    settling = Stage(
        "Settling the service", [service], [step], epochs // 2, batch_size, anneal=True
    )
    trainer.run(settling, examples)
    return networks


def frontier() -> np.ndarray:
    """Points × (attack, accuracy), for the maps that no other linear map beats in both."""
    angles = np.radians(np.arange(0, 90.1, 0.1))
    points = np.array([_point(errors(PAPER_MIXTURE, [np.cos(t), np.sin(t)]))[:2] for t in angles])
    points = points[points[:, 0].argsort()]
    return points[points[:, 1] >= np.maximum.accumulate(points[:, 1])]


def _point(found: Errors) -> Point:
    return Point(attack=1 - found.privacy, accuracy=1 - found.utility)


def linear_run(
    splits: Splits, protocol: LinearProtocol, weight: float, repeat: int, workspace: Workspace
) -> list[LinearOutcome]:
    trainer = Trainer(repeat, workspace.checkpoints)
    networks = train_linear(splits.train, weight, protocol.epochs, protocol.batch_size, trainer)
    kept, hidden = splits.unseen.labels.to_numpy().T
    release = evaluate(networks.encoder, np.asarray(splits.unseen.records)).numpy()
    right = evaluate(networks.service, release).argmax(1).numpy() == kept
    outcome = comparison.attacked(splits, release, hidden, protocol.full)(
        method="linear-ppco", weight=weight, repeat=repeat, accuracy=right[splits.test].mean()
    )
    matrix = next(networks.encoder.parameters()).detach().cpu().numpy()
    best, gaps = (
        _point(errors(PAPER_MIXTURE, matrix)),
        frontier() - [outcome.attack, outcome.accuracy],
    )
    return [
        LinearOutcome(
            **dict(outcome), angle=np.degrees(np.arctan2(*np.abs(matrix[0, ::-1]))),
            best_accuracy=best.accuracy, best_attack=best.attack, distance=np.hypot(*gaps.T).min(),
        )
    ]  # fmt: skip


def _plots(summary: pl.DataFrame) -> dict[str, Figure]:
    optima = [_point(errors(PAPER_MIXTURE, best_map(PAPER_MIXTURE, weight))) for weight in WEIGHTS]
    series = [
        Series("the best linear maps", [Point(*row) for row in frontier()], marked=False),
        Series("the best map for each λ", optima, joined=False),
        *(
            Series(one.label, [point._replace(note="") for point in one.points], joined=False)
            for one in comparison.series(summary)
        ),
    ]
    figure = plot_tradeoff(
        series, hidden="Y₂", kept="Y₁", guess=0.5, title="A mixture of four Gaussians"
    )
    return {"figure-7.png": figure}
