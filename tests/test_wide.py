"""`wide`: linear erasure, the transport, the search, and the whole method."""

import numpy as np
import pytest
import torch
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score
from torch.nn import functional

from privatizer import InputError, Privatizer
from privatizer.evidence.attackers import Attack, quadratic
from privatizer.methods.erasure import linear_erasure
from privatizer.methods.neighbours import neighbour_agreement, neighbours_kept
from privatizer.methods.transport import gaussian_moves
from privatizer.methods.wide_search import first_that


def population(count, seed, classes=2):
    """The secret shifts two columns and stretches a third; the last column holds the task."""
    rng = np.random.default_rng(seed)
    secret, x = rng.integers(classes, size=count), rng.normal(size=(count, 8))
    x[:, :2] += 3 * np.eye(3)[secret, :2]
    x[:, 2] *= 1 + 2 * secret
    x[:, 7] *= 0.5
    return (x + 10).astype(np.float32), secret, (x[:, 7] > 0).astype(int)


def attack(release, secret, attacker=None):
    attacker = attacker or QuadraticDiscriminantAnalysis(reg_param=1e-3)
    half = len(release) // 2
    guessed = attacker.fit(release[:half], secret[:half]).predict(release[half:])
    return balanced_accuracy_score(secret[half:], guessed)


def erased(x, secret):
    x = torch.as_tensor(x)
    return linear_erasure(x, functional.one_hot(torch.tensor(secret)))(x).numpy()


def test_erasure_stops_linear_attackers_only():
    x, secret, _ = population(4000, 0)
    assert attack(x, secret, LogisticRegression(max_iter=500)) > 0.95
    assert attack(erased(x, secret), secret, LogisticRegression(max_iter=500)) < 0.56
    assert attack(erased(x, secret), secret) > 0.7


def test_erasure_equalises_means_whatever_the_units_and_takes_one_direction_a_contrast():
    x, secret, _ = population(900, 1, classes=3)
    x = np.column_stack([x, x[:, 0], np.ones(900)]).astype(float) * np.logspace(-6, 6, 10)
    spread = x.std(0).clip(min=1e-30)
    release = erased(x, secret) / spread
    means = np.stack([release[secret == s, :9].mean(0) for s in range(3)])
    assert np.ptp(means, axis=0).max() < 1e-6
    assert np.linalg.matrix_rank((release - x / spread)[:, :9], tol=1e-4) == 2


def test_gaussian_moves_match_the_classes_moments():
    x, secret, _ = population(30_000, 2, classes=3)
    z, secret = torch.tensor(x).double(), torch.tensor(secret)
    matrices, offsets = gaussian_moves(z, functional.one_hot(secret))
    moved = [z[secret == s] + z[secret == s] @ matrices[s] + offsets[s] for s in range(3)]
    for part in moved:
        assert torch.allclose(part.mean(0), z.mean(0))
        assert part[:, 2].std().item() == pytest.approx(3, rel=0.11)  # they were 1, 3 and 5


def test_a_handful_of_records_get_no_move_of_their_own():
    z = torch.tensor(population(200, 3)[0])
    matrices, offsets = gaussian_moves(z, functional.one_hot((torch.arange(200) < 3).long()))
    assert not matrices[1].any() and not offsets[1].any()
    assert offsets[0].any()


def test_neighbour_agreement_sees_the_secret_at_any_scale():
    x, secret, _ = population(1000, 4)
    z, signs = torch.tensor(x - 10), torch.tensor(2.0 * secret - 1).float()[:, None]
    found = neighbour_agreement(z, signs).item()
    assert found > 0.5
    assert neighbour_agreement(z * 1e-3, signs).item() == pytest.approx(found, abs=1e-3)
    assert abs(neighbour_agreement(z[:, 3:], signs).item()) < 0.02


def test_neighbours_kept_runs_from_chance_to_one():
    x, other = (torch.tensor(population(500, seed)[0]) for seed in (5, 6))
    assert neighbours_kept(x, 2 * x.flip(1) + 1) == pytest.approx(1, abs=1e-3)
    assert neighbours_kept(x, other) == pytest.approx(10 / 499, abs=0.01)


@pytest.mark.parametrize("count", [0, 1, 2, 18])
def test_the_search_finds_the_first_setting_in_few_tries(count):
    for first in range(count + 1):
        tried = []

        def holds(setting, tried=tried, first=first):
            tried.append(setting)
            return setting >= first

        assert first_that(holds, range(count)) == (first if first < count else None)
        assert len(tried) <= 8


def test_the_quadratic_attacker_reads_a_release_of_low_rank():
    x, secret, _ = population(2000, 7)
    secret, x = secret[(rows := np.arange(2000) % 3 >= secret)], x[rows]
    release = erased(x, secret) @ np.random.default_rng(0).normal(size=(8, 200))
    guessed = quadratic(Attack(release[:800], secret[:800], np.ones(800), release[800:]))
    assert balanced_accuracy_score(secret[800:], guessed.argmax(1)) > 0.62


@pytest.fixture(scope="module")
def fitted():
    x, secret, _ = population(4000, 8)
    return Privatizer("wide", max_leak=0.1).fit(x, sensitive_features=secret)


def test_wide_hides_what_erasure_leaves_and_keeps_the_rest_in_place(fitted):
    x, secret, _ = population(4000, 9)
    release = fitted.transform(x)
    assert fitted.evidence_.verdict == "unbroken"
    assert attack(release, secret) < 0.57 < 0.7 < attack(erased(x, secret), secret)
    assert release.shape == x.shape
    assert np.abs(release - x)[:, 3:].mean() < 0.2


def test_each_record_is_released_alone_and_alike_after_loading(fitted, tmp_path):
    x = population(50, 10)[0]
    fitted.save(tmp_path / "model")
    loaded = Privatizer.load(tmp_path / "model")
    np.testing.assert_allclose(loaded.transform(x[7:9]), fitted.transform(x)[7:9], atol=1e-4)


def test_two_secrets_one_partly_labelled_at_a_chosen_width_with_a_faint_task():
    def draw(count, seed):
        x, secret, task = population(count, seed, classes=3)
        other = np.random.default_rng(seed + 100).integers(2, size=count)
        x[:, 3] += 3 * other
        return x, secret, other, task

    x, secret, other, task = draw(3000, 11)
    secrets = np.column_stack([secret, np.where(np.arange(3000) % 2, other, np.nan)])
    model = Privatizer("wide", max_leak=0.15, width=3).fit(x, task, sensitive_features=secrets)
    x, secret, other, task = draw(4000, 12)
    release = model.transform(x)
    assert release.shape == (4000, 3)
    assert attack(release, secret) < 0.42 < 0.8 < attack(x, secret)
    assert attack(release, other) < 0.57 < 0.8 < attack(x, other)
    assert (model.predict(x) == task).mean() > 0.9


def test_records_that_erasure_would_use_up_are_refused():
    x, secret, _ = population(600, 13, classes=3)
    with pytest.raises(InputError, match="nothing left to release"):
        Privatizer("wide", max_leak=0.3).fit(x[:, :2], sensitive_features=secret)


def test_pixels_are_refused():
    images = np.random.default_rng(14).integers(256, size=(300, 16, 16, 3), dtype=np.uint8)
    with pytest.raises(InputError, match="--backbone"):
        Privatizer("wide", max_leak=0.3).fit(images, sensitive_features=np.arange(300) % 2)
