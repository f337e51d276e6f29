import numpy as np
import polars as pl
import pytest
from samples import pictures, vectors

from privatizer import InputError, audit
from privatizer.data.attributes import Attribute
from privatizer.evidence.intervals import mean_of_strata
from privatizer.evidence.judge import judge
from privatizer.evidence.repeats import repeated
from privatizer.evidence.trial import Labelled, Trial


def noise(count, width=8, classes=2, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(count, width)), rng.integers(classes, size=count)


def only(evidence):
    return next(iter(evidence.hide.values()))


def in_variance(x, s):
    x[:, 3] *= 1 + 2 * s


def in_product(x, s):
    x[:, 3] = np.abs(x[:, 3]) * np.sign(x[:, 5]) * (2 * s - 1)


def in_tiny_feature(x, s):
    x[:, 3] = 1e-7 * (x[:, 3] + 3 * s)


def on_large_offset(x, s):
    x[:, 3] = 1e9 + (x[:, 3] + 3 * s) * 1e-2


def in_tiny_difference(x, s):
    x[:, 3] = x[:, 5] + 1e-4 * (x[:, 3] + 3 * s)


def in_gaps(x, s):
    x[(s == 1) & (x[:, 0] > -1), 3] = np.nan


@pytest.mark.parametrize(
    "hide", [in_variance, in_product, in_tiny_feature, on_large_offset, in_tiny_difference, in_gaps]
)
def test_it_finds_a_secret_that_is_well_hidden(hide):
    x, secret = noise(1500)
    hide(x, secret)
    evidence = audit(x, sensitive_features=secret)
    assert evidence.verdict == "leaks" and evidence.exit_code == 1
    assert only(evidence).attack > 0.68


def test_it_fails_an_unchanged_copy_and_passes_pure_noise():
    x, kept, secret = vectors(1500)
    copy = audit(x, kept, sensitive_features=secret)
    assert copy.verdict == "leaks" and copy.keep["y"].accuracy > 0.95
    x, secret = noise(6000)
    assert audit(x, sensitive_features=secret).verdict == "unbroken"


def test_noise_that_keeps_nothing_is_called_useless():
    x, secret = noise(6000)
    evidence = audit(x, noise(6000, seed=1)[1], sensitive_features=secret)
    assert not evidence.useful and evidence.exit_code == 3


def test_attackers_that_cannot_break_the_raw_records_show_nothing():
    x, secret = noise(6000)
    evidence = audit(x, sensitive_features=secret, raw=noise(6000, seed=1)[0])
    assert evidence.verdict == "inconclusive" and "raw records" in only(evidence).reason


def test_a_countable_release_is_certified_only_on_the_users_word():
    rng = np.random.default_rng(0)
    release, secret = rng.integers(3, size=(8000, 1)), rng.integers(2, size=8000)
    assert audit(release, sensitive_features=secret, unseen=True).verdict == "certified"
    doubted = audit(release, sensitive_features=secret)
    assert doubted.verdict == "inconclusive" and "--unseen" in only(doubted).reason


def test_fifty_rows_are_inconclusive_and_say_what_would_settle_it():
    x, secret = noise(50)
    evidence = audit(x, sensitive_features=secret, unseen=True)
    assert evidence.verdict == "inconclusive" and evidence.exit_code == 3
    assert "would settle it" in only(evidence).reason


def test_one_class_exposed_within_the_budget_is_a_leak():
    secret = np.arange(30_000) % 30
    evidence = audit((secret == 7)[:, None], sensitive_features=secret, unseen=True)
    assert only(evidence).certified - only(evidence).guess < 0.05
    assert evidence.verdict == "leaks" and "'7'" in only(evidence).reason


def test_a_reliably_wrong_attacker_is_a_leak():
    from privatizer.data.attributes import Attribute
    from privatizer.evidence.leakage import Scorer
    from privatizer.evidence.trial import Labelled

    labelled = Labelled(Attribute(name="s", classes=["a", "b"]), np.arange(1000) % 2)
    scorer = Scorer(labelled, np.arange(1000), 0.05)
    assert scorer.score(1 - scorer.truth).low > 0.95


def test_a_few_people_with_many_records_prove_nothing():
    rng = np.random.default_rng(0)
    groups, release = np.arange(12_000) % 24, rng.integers(2, size=(12_000, 1))
    assert audit(release, sensitive_features=groups % 2, unseen=True).verdict == "certified"
    grouped = audit(release, sensitive_features=groups % 2, groups=groups, unseen=True)
    assert grouped.verdict == "inconclusive" and "groups" in only(grouped).reason


def test_pooling_one_persons_records_reads_what_single_ones_hide():
    x, _ = noise(12_000, width=2)
    groups = np.arange(12_000) % 200
    x[:, 0] += 0.3 * (groups % 2)
    evidence = audit(x, sensitive_features=groups % 2, groups=groups, max_leak=0.1)
    assert only(evidence).attack < 0.6 and only(evidence).pooled.value > 0.75
    assert any("pools" in note for note in evidence.notes)


def test_intervals_cover_when_records_of_a_group_agree():
    rng, groups = np.random.default_rng(0), np.repeat(np.arange(60), 20)
    covered = []
    for _ in range(150):
        hits = rng.random(1200) < rng.beta(0.5, 0.5, 60)[groups]
        covered.append(mean_of_strata(hits, groups % 2, groups, 0.05).high >= 0.5)
    assert np.mean(covered) >= 0.92


def test_images_meet_a_convolutional_attacker():
    x, _, secret = pictures(300)
    assert only(audit(x, sensitive_features=secret)).attackers["convolutional"].value > 0.9


def test_text_in_a_release_is_attacked_as_it_is_spelled():
    secret = noise(1200)[1]
    names = [f"{'Mr' if s else 'Ms'} {i:04}" for i, s in enumerate(secret)]
    for column in (names, np.where(secret, "Clerk", "clerk")):
        release = pl.DataFrame({"text": column})
        assert audit(release, sensitive_features=secret).verdict == "leaks"


def test_a_combination_can_leak_when_its_parts_do_not():
    a, b = np.random.default_rng(0).integers(2, size=(2, 12_000))
    secrets, release = pl.DataFrame({"a": a, "b": b}), (a ^ b)[:, None]
    assert audit(release, sensitive_features=secrets, unseen=True).verdict == "certified"
    combined = audit(release, sensitive_features=secrets, unseen=True, combine=True)
    assert combined.hide["a & b"].verdict == "leaks"


def test_labels_of_another_length_are_refused():
    with pytest.raises(InputError, match="100 records but 99"):
        audit(noise(100)[0], sensitive_features=noise(99)[1])


@pytest.mark.parametrize(
    ("shift", "widening", "best"),
    [(0.5, 0, {1: 0.60, 4: 0.69, 16: 0.84}), (0, 0.5, {1: 0.60, 4: 0.68, 16: 0.86})],
)
def test_repeated_releases_are_read_nearly_as_well_as_they_can_be(shift, widening, best):
    """`best` is exact, from the normal and the chi-squared distributions."""
    rng = np.random.default_rng(0)
    secret = rng.integers(2, size=5000)

    def release():
        return rng.normal(shift * secret, 1 + widening * secret)[:, None]

    first, hidden = release(), Labelled(Attribute(name="s", classes=["a", "b"]), secret)
    trial = Trial(first, [hidden], [], np.arange(5000), repeats=repeated(first, release))
    evidence = judge(trial, 0.05)
    scores = {1: only(evidence).attack} | {n: s.value for n, s in only(evidence).repeated.items()}
    assert scores == pytest.approx(best, abs=0.04)
    assert "16 releases of one record" in evidence.notes[0]
