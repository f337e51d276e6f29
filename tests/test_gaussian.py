import numpy as np
import pytest
from scipy.special import ndtr
from scipy.stats import multivariate_normal

from privatizer.errors import InputError
from privatizer.theory import PAPER_MIXTURE, GaussianMixture, best_map, errors


def direction(degrees):
    return [[np.cos(np.radians(degrees)), np.sin(np.radians(degrees))]]


def best_angle(weight):
    """The paper's mixture is symmetric, so t and −t are equally good."""
    (row,) = np.abs(best_map(PAPER_MIXTURE, weight))
    return np.degrees(np.arctan2(row[1], row[0]))


def lopsided(size, seed=0):
    rng = np.random.default_rng(seed)
    root = rng.normal(size=(size, size))
    covariance = root @ root.T / size + 0.5 * np.eye(size)
    return GaussianMixture(rng.normal(size=(2, 2, size)), covariance, [[1, 2], [4, 3]])


@pytest.mark.parametrize(
    ("degrees", "expected"),
    [
        (0, (0.5, 0.5)),
        (30, (0.16191, 0.26947)),
        (45, (0.10911, 0.25117)),
        (60, (0.16191, 0.11761)),
        (90, (0.5, 0.02275)),
    ],
)
def test_the_papers_example(degrees, expected):
    assert errors(PAPER_MIXTURE, direction(degrees)) == pytest.approx(expected, abs=1e-5)


def test_the_best_angle_and_its_jump():
    assert best_angle(0.5) == pytest.approx(41.5, abs=0.1)
    assert best_angle(0.62) == pytest.approx(41.1, abs=0.1)
    assert best_angle(0.64) == pytest.approx(0, abs=0.01)


def test_two_dimensions_against_the_closed_form():
    flip = ndtr(-2)
    expected = (2 * flip * (1 - flip), flip)
    assert errors(PAPER_MIXTURE, np.eye(2)) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("gap", [0, 1e-6, 1e-3, 0.1, 1, 3])
def test_three_dimensions_against_the_closed_form(gap):
    # The kept label moves x₃; it also picks the axis along which the hidden label moves.
    means = np.array([[[1, 0, 0], [-1, 0, 0]], [[0, 1, gap], [0, -1, gap]]])
    found = errors(GaussianMixture(means), np.eye(3))
    # With no gap, the best rules are |x₁| > |x₂| and the sign of x₁ + x₂.
    if gap < 1e-2:
        flip = ndtr(-np.sqrt(0.5))
        assert found == pytest.approx((2 * flip * (1 - flip), flip), abs=1e-5)
    else:
        assert ndtr(-1) < found.privacy < ndtr(-np.sqrt(0.5))
    # With one component a class, the error is that of two Gaussians.
    single = errors(GaussianMixture(means, weights=[[1, 0], [1, 0]]), np.eye(3))
    assert single == pytest.approx((ndtr(-np.sqrt(2 + gap**2) / 2), 0), abs=1e-5)


@pytest.mark.parametrize("width", [1, 2, 3, 5])
def test_against_the_best_rule_on_samples(width):
    mixture, rng = lopsided(5), np.random.default_rng(1)
    matrix = rng.normal(size=(width, 5))
    x, kept, hidden = mixture.sample(200_000, rng)
    noise = multivariate_normal(np.zeros(width), matrix @ mixture.covariance @ matrix.T)
    density = np.array(
        [[noise.pdf((x - mean) @ matrix.T) for mean in row] for row in mixture.means]
    )
    density *= mixture.weights[..., None]
    utility = (density.sum(axis=1).argmax(axis=0) != kept).mean()
    privacy = (density.sum(axis=0).argmax(axis=0) != hidden).mean()
    assert errors(mixture, matrix) == pytest.approx((utility, privacy), abs=0.004)


@pytest.mark.parametrize("width", [1, 2, 3, 4])
def test_an_invertible_map_of_the_release_changes_nothing(width):
    mixture, rng = lopsided(4), np.random.default_rng(2)
    matrix = rng.normal(size=(width, 4))
    mixing = np.logspace(-20, 20, width)[:, None] * rng.normal(size=(width, width))
    assert errors(mixture, mixing @ matrix) == pytest.approx(errors(mixture, matrix), abs=1e-5)


def test_zero_and_repeated_rows():
    mixture, row = lopsided(3), np.array([1.0, -2, 0.5])
    assert errors(mixture, np.zeros((2, 3))) == pytest.approx((0.3, 0.5))
    assert errors(mixture, [row, 3 * row, 0 * row]) == pytest.approx(errors(mixture, row))


def test_distant_means_and_a_narrow_optimum():
    mixture = GaussianMixture(1e4 * np.array([[[0, 0, 0], [1, 2, 0]], [[3, 0, 1], [3, 1, 2]]]))
    assert errors(mixture, np.eye(3)) == (0, 0)
    assert errors(mixture, best_map(mixture, 0.5)) == pytest.approx((0, 0.5), abs=1e-5)


@pytest.mark.parametrize(("width", "weight"), [(1, 0.2), (1, 0.6), (2, 0.1)])
def test_no_random_map_beats_the_best(width, weight):
    mixture, rng = lopsided(3, seed=3), np.random.default_rng(4)
    best = best_map(mixture, weight, width)
    rivals = [errors(mixture, m).loss(weight) for m in rng.normal(size=(100 // width, width, 3))]
    assert best.shape == (width, 3)
    assert errors(mixture, best).loss(weight) < min(rivals)


def test_a_wide_map_drops_a_row_when_that_pays():
    assert np.linalg.matrix_rank(best_map(PAPER_MIXTURE, 0.01, width=2)) == 2
    assert np.linalg.matrix_rank(best_map(PAPER_MIXTURE, 0.5, width=2)) == 1
    assert not best_map(GaussianMixture([[[0], [2]], [[1], [3]]]), 1).any()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: GaussianMixture(np.zeros((2, 3, 1))), "means have shape"),
        (lambda: GaussianMixture(np.zeros((2, 2, 2)), np.ones((2, 2))), "positive definite"),
        (lambda: GaussianMixture(np.zeros((2, 2, 2)), [[1, 1], [0, 1]]), "symmetric"),
        (lambda: GaussianMixture(np.zeros((2, 2, 2)), weights=[[1, -1], [1, 1]]), "negative"),
        (lambda: errors(PAPER_MIXTURE, [[1, 2, 3]]), "map has shape"),
        (lambda: errors(PAPER_MIXTURE, [[1, np.nan]]), "missing"),
        (lambda: best_map(PAPER_MIXTURE, 1.5), "from 0 to 1"),
        (lambda: best_map(PAPER_MIXTURE, 0.5, width=0), "width"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(InputError, match=message):
        call()
