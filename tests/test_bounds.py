import io
from itertools import product

import numpy as np
import pytest
from scipy.optimize import linprog
from scipy.special import entr

from privatizer.errors import InputError
from privatizer.report.bounds_plot import plot_bounds
from privatizer.theory import (
    Bounds,
    Information,
    MeasuredPoint,
    contingency_table,
    entropy,
    erasure_channel,
    erasure_loss,
    mutual_information,
    tradeoff_bounds,
)
from privatizer.theory.channels import restricted_cardinality_sequence

LN2 = np.log(2)
SYMMETRIC = [[45, 5], [5, 45]]
SYMMETRIC_SHARED = LN2 + 0.1 * np.log(0.1) + 0.9 * np.log(0.9)


def last(bounds):
    return np.array(bounds.sequence[max(bounds.sequence)].lost)


def noisy_world(n=100_000):
    """Labels that depend on each other beyond what the record says, with the true figures."""
    world = np.array([[[30, 2], [4, 6]], [[3, 8], [2, 10]], [[2, 1], [7, 25]]]) / 100  # (x, u, s)
    drawn = np.random.default_rng(0).choice(world.size, size=n, p=world.ravel())
    x, u, s = np.unravel_index(drawn, world.shape)
    truth = Information(
        kept=mutual_information(world.sum(axis=2)),
        hidden=mutual_information(world.sum(axis=1)),
        shared=mutual_information(world.sum(axis=0)),
        shared_given_record=sum(part.sum() * mutual_information(part) for part in world),
    )
    return x, u, s, (world / world.sum(axis=(1, 2), keepdims=True))[x], truth


def test_independent_labels_cost_nothing():
    bounds = tradeoff_bounds(np.outer([1, 1], [1, 3]))
    assert bounds.information.shared == pytest.approx(0, abs=1e-12)
    assert bounds.floor.lost == pytest.approx([0, 0], abs=1e-12)
    assert last(bounds) == pytest.approx(0, abs=1e-6)
    assert bounds.achievable.lost == pytest.approx([LN2, 0], abs=1e-9)
    assert bounds.label_attack == pytest.approx(0.5)


def test_identical_labels_put_all_three_lemmas_on_one_line():
    bounds = tradeoff_bounds(np.eye(3))
    line = np.log(3) - np.array(bounds.nats)
    assert bounds.floor.lost == pytest.approx(line, abs=1e-9)
    assert bounds.achievable.lost == pytest.approx(line, abs=1e-9)
    assert last(bounds) == pytest.approx(line, abs=1e-3)
    assert bounds.label_attack == 1


def test_binary_symmetric_labels():
    bounds = tradeoff_bounds(SYMMETRIC, nats=[0, 0.1, SYMMETRIC_SHARED + 1e-9])
    assert bounds.floor.lost == pytest.approx([SYMMETRIC_SHARED, SYMMETRIC_SHARED - 0.1, 0])
    assert bounds.achievable.lost[:2] == pytest.approx([LN2, LN2 - 0.1])
    # With no leak, U can be revealed on the 20% that the hidden classes have in common.
    assert last(bounds)[[0, 2]] == pytest.approx([0.8 * LN2, 0], abs=1e-4)
    assert bounds.label_attack == pytest.approx(0.9)


@pytest.mark.parametrize("table", [SYMMETRIC, [[50, 10], [15, 25]]])
def test_lemma_1_against_a_linear_program_over_posteriors(table):
    steps = 40
    grid = [(*c, steps - sum(c)) for c in product(range(steps + 1), repeat=3) if sum(c) <= steps]
    posteriors, joint = np.reshape(grid, (-1, 2, 2)) / steps, np.array(table) / 100
    lost = entr(posteriors.sum(axis=2)).sum(axis=1)
    leaked = entropy(joint.sum(axis=0)) - entr(posteriors.sum(axis=1)).sum(axis=1)
    nats = mutual_information(table) * np.array([0.2, 0.6])
    mixes = posteriors.reshape(-1, 4).T
    exact = [linprog(lost, [leaked], [k], mixes, joint.ravel()).fun for k in nats]
    assert last(tradeoff_bounds(table, nats=nats)) == pytest.approx(exact, abs=2e-3)


@pytest.mark.parametrize("shape", [(2, 2), (2, 7), (6, 5), (158, 2)])
def test_channels_meet_their_budgets_and_never_worsen(shape):
    table = np.random.default_rng(0).exponential(size=shape)
    table[0, 0] = 0
    table /= table.sum()
    nats = mutual_information(table) * np.array([0, 0.3, 0.7])
    before = np.zeros(3)
    for found in restricted_cardinality_sequence(table, nats):
        assert found.probabilities.sum(axis=2) == pytest.approx(1)
        joint = np.zeros((*shape, *found.probabilities.shape[1:]))
        joint[table > 0] = found.probabilities * table[table > 0][:, None, None]
        for index, k in enumerate(nats):
            channel = joint[:, :, index]
            assert mutual_information(channel.sum(axis=0)) <= k + 1e-12
            assert mutual_information(channel.sum(axis=1)) == pytest.approx(found.kept[index])
        assert (found.kept >= before - 1e-12).all()
        assert (np.diff(found.kept) >= 0).all()
        before = found.kept
    if shape[1] == 2:  # with no leak, the loss is H(S) times the total variation between classes
        variation = np.abs(np.diff(table / table.sum(axis=0))).sum() / 2
        lost = entropy(table.sum(axis=1)) - before[0]
        assert lost == pytest.approx(variation * entropy(table.sum(axis=0)), abs=1e-6)


def test_lemma_1_cannot_keep_more_than_the_record_holds():
    weak = Information(kept=0.2, hidden=0.3, shared=SYMMETRIC_SHARED, shared_given_record=0.25)
    bounds = tradeoff_bounds(SYMMETRIC, weak, nats=[0, 0.2])
    assert last(bounds) == pytest.approx([0.2 - 0.2 * LN2, 0], abs=1e-4)


@pytest.mark.parametrize("share", [0, 0.3, 0.8, 2])
def test_the_erasure_channel_lands_on_its_line(share):
    x, u, s, _, truth = noisy_world()
    nats = share * truth.hidden
    y = erasure_channel(x, truth, nats, np.random.default_rng(1))
    lost = truth.kept - mutual_information(contingency_table(u, y))
    assert lost == pytest.approx(erasure_loss(truth, nats), abs=0.005)
    leaked = mutual_information(contingency_table(s, y))
    assert leaked == pytest.approx(min(nats, truth.hidden), abs=0.005)


@pytest.mark.parametrize("from_joint", [True, False])
def test_estimates_recover_the_truth(from_joint):
    _, u, s, posterior, truth = noisy_world()
    marginals = {"kept_posterior": posterior.sum(2), "hidden_posterior": posterior.sum(1)}
    found = Information.estimate(u, s, **({"joint": posterior} if from_joint else marginals))
    assert truth.shared_given_record > 0.05
    expected = truth.model_dump() | {"source": "estimated"}
    # Two posteriors are coupled by one odds ratio, and this world's runs from 2 to 22.
    assert found.model_dump() == pytest.approx(expected, abs=0.01 if from_joint else 0.02)


def test_a_useless_model_finds_nothing_and_forces_no_loss():
    _, u, s, posterior, _ = noisy_world(2000)
    found = Information.estimate(u, s, joint=posterior[::-1])  # the wrong records' posteriors
    bounds = tradeoff_bounds(contingency_table(u, s), found)
    assert (found.kept, found.hidden) == (0, 0)
    assert bounds.floor.lost == bounds.achievable.lost == [0]
    assert (bounds.floor.kind, bounds.achievable.kind) == ("estimate", "estimate")
    assert "estimates" in bounds.advice("income", "sex")[-1]


def test_flags_json_and_empty_classes():
    bounds = tradeoff_bounds([[45, 0, 5], [0, 0, 0], [5, 0, 45]])
    assert (bounds.floor.kind, bounds.achievable.kind, bounds.guess) == ("limit", "limit", 0.5)
    assert {curve.kind for curve in bounds.sequence.values()} == {"estimate"}
    assert Bounds.model_validate_json(bounds.model_dump_json()) == bounds


def test_advice_says_when_the_kept_label_gives_the_secret_away():
    advice = " ".join(tradeoff_bounds(SYMMETRIC).advice("job", "sex"))
    assert "gives the secret away: job alone reads sex with 90.0% balanced accuracy" in advice
    assert "loses at least 0.368 of the 0.693 nats (53.1%)" in advice
    assert "loses 0.555 of" in advice
    assert "secret away" not in " ".join(tradeoff_bounds([[9, 1], [9, 1]]).advice("job", "sex"))


def test_the_plot_shows_points_and_kinds_and_takes_text_literally():
    text = r"_cost $\nonsense{$"
    points = [MeasuredPoint(text, 0.6, 0.1), MeasuredPoint(text, 0.4, 0.3)]
    figure = plot_bounds(tradeoff_bounds(SYMMETRIC), points, title=text)
    figure.savefig(io.BytesIO(), format="png")
    floor, _, sequence, _, measured = (t.get_text() for t in figure.legends[0].get_texts())
    assert "true limit" in floor and "estimate" in sequence and text in measured
    assert figure.axes[0].lines[-1].get_xydata().tolist() == [[0.6, 0.1], [0.4, 0.3]]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tradeoff_bounds([1, 2]), "rows and columns"),
        (lambda: tradeoff_bounds([[1, -1], [1, 1]]), "negative"),
        (lambda: tradeoff_bounds([[1, 0], [1, 0]]), "two of each"),
        (lambda: tradeoff_bounds(SYMMETRIC, nats=[-1]), "below zero"),
        (lambda: contingency_table([0, 1], [0]), "one of each"),
        (lambda: Information.estimate([0], [0]), "either joint"),
        (lambda: Information.estimate([0], [0], joint=np.ones((1, 2, 2))), "Row 0 of joint"),
        (lambda: Information.estimate([2], [0], joint=np.ones((1, 2, 2)) / 4), "from 0 to 1"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(InputError, match=message):
        call()
