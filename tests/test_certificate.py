"""The certificate against distributions whose best attacker is known."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from privatizer.evidence import certificate
from privatizer.evidence.certificate import Counts, best_score, tally, upper_limit
from privatizer.evidence.planning import Proof

RISK, TRIALS = 0.05, 1500
ALLOWED = RISK + 3 * (RISK * (1 - RISK) / TRIALS) ** 0.5


def leaning(classes, strength):
    """Class s favours code s clearly, so the sample's best attacker has no luck to hide behind."""
    return (1 - strength) / classes + strength * np.eye(classes)


CASES = {
    "two equal classes": (leaning(2, 0.3), [300, 300]),
    "nearly exposed": (leaning(2, 0.96), [60, 60]),
    "uneven recall": (np.array([[0.95, 0.05], [0.45, 0.55]]), [200, 200]),
    "a rare class": (leaning(3, 0.5), [2000, 500, 12]),
    "many classes": (leaning(20, 0.4), [40] * 20),
    "many codes, no leak": (np.full((2, 64), 1 / 64), [500, 400]),
}


def failure_rate(shares, sizes, bound):
    rng, truth = np.random.default_rng(0), shares.max(0).sum() / len(shares)
    tables = rng.multinomial(sizes, shares, (TRIALS, len(sizes)))
    return np.mean([bound(Counts(table.astype(float))) < truth for table in tables])


@pytest.mark.parametrize("case", CASES)
def test_the_bound_is_wrong_no_more_often_than_it_says(case):
    assert failure_rate(*CASES[case], lambda counts: counts.bound(RISK)) <= ALLOWED


@pytest.mark.parametrize("case", ["two equal classes", "a rare class", "many classes"])
def test_a_bound_with_too_little_slack_fails_that_test(case):
    def broken(counts):
        score = best_score(counts.shares, counts.sizes)
        return score + (counts.bound(RISK) - score) / 4

    assert failure_rate(*CASES[case], broken) > ALLOWED


def grouped_failure_rate(honest, secret_varies):
    """Each person has 15 records that mostly share one code."""
    rng, shares, failures = np.random.default_rng(1), leaning(2, 0.3), 0
    groups = np.repeat(np.arange(80), 15)
    for _ in range(400):
        classes = rng.integers(2, size=80)[groups]
        luck = np.where(
            rng.random(len(groups)) < 0.9, rng.random(80)[groups], rng.random(len(groups))
        )
        if secret_varies:
            classes = np.where(rng.random(len(groups)) < 0.1, 1 - classes, classes)
        codes = (luck < shares[classes, 1]).astype(int)
        units = groups if honest else np.arange(len(groups))
        failures += tally(codes, classes, (2, 2), units, honest, RISK).bound(RISK) < 0.65
    return failures / 400


@pytest.mark.parametrize("secret_varies", [False, True])
def test_groups_are_covered_and_counting_their_records_is_not(secret_varies):
    assert grouped_failure_rate(True, secret_varies) <= RISK
    assert grouped_failure_rate(False, secret_varies) > 2 * RISK


def test_the_bound_matches_a_case_worked_by_hand():
    counts = Counts(np.array([[600.0, 400], [100, 300]]))
    hoeffding = (0.6 + 0.75) / 2 + np.sqrt(np.log(20) / 2 * (1 / 1000 + 1 / 400)) / 2
    assert counts.bound(0.05) == pytest.approx(hoeffding)


def test_an_absent_class_counts_as_fully_exposed():
    present = np.array([[500.0, 500], [500, 500]])
    with_absent = Counts(np.vstack([present, [0, 0]]))
    assert with_absent.bound() == pytest.approx((2 * Counts(present).bound() + 1) / 3)


def test_averaged_groups_do_not_get_the_bound_for_coin_flips():
    sizes = np.array([500, 500])
    assert upper_limit(0.5, sizes, RISK, True) > upper_limit(0.5, sizes, RISK, False) + 0.01


tables = st.integers(2, 5).flatmap(
    lambda codes: st.lists(
        st.lists(st.integers(0, 300), min_size=codes, max_size=codes), min_size=2, max_size=5
    )
)


@settings(derandomize=True, max_examples=150, deadline=None)
@given(tables)
def test_the_bound_covers_the_sample_and_falls_when_codes_merge_or_risk_rises(rows):
    counts = Counts(np.array(rows, float))
    bound = counts.bound(RISK)
    assert counts.shares.max(0).sum() / len(rows) - 1e-9 <= bound <= 1
    merged = np.column_stack([counts.table[:, :2].sum(1), counts.table[:, 2:]])
    assert Counts(merged).bound(RISK) <= bound + 1e-9
    assert counts.bound(0.2) <= bound + 1e-9


def test_counts_of_shards_add_up_to_the_whole():
    codes, classes = np.random.default_rng(0).integers(3, size=(2, 900))
    parts = [Counts.of(codes[s], classes[s], (3, 3)) for s in (slice(250), slice(250, None))]
    assert (parts[0] + parts[1]).bound() == Counts.of(codes, classes, (3, 3)).bound()


def test_the_forecast_is_rarely_exceeded():
    sizes, shares = np.array([800, 800]), np.full((2, 8), 1 / 8)
    expected = certificate.floor((800, 800), 8, RISK, False)
    tables = np.random.default_rng(5).multinomial(sizes, shares, (400, 2))
    leaks = np.array([Counts(table.astype(float)).bound(RISK) - 0.5 for table in tables])
    assert (leaks > expected).mean() < 0.06
    assert np.median(leaks) > 0.6 * expected


def test_the_plan_names_the_class_that_limits_it_and_what_would_do():
    proof = Proof(np.array([5000, 40, 3000]), 0.05, RISK, False)
    assert not proof.feasible and proof.limiting == [1]
    assert Proof(np.full(3, proof.records_needed), 0.05, RISK, False).feasible
