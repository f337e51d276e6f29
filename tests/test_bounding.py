import json
import math

import numpy as np
import pytest

import privatizer
from privatizer.theory import mutual_information

SHARED = mutual_information([[9, 1], [1, 9]])


def labels(count, seed=0):
    rng = np.random.default_rng(seed)
    kept = rng.integers(2, size=count)
    return kept, kept ^ (rng.random(count) < 0.1), 0.1 * rng.normal(size=(count, 2))


def test_a_contingency_table_gives_true_limits_and_files(run, tmp_path):
    (tmp_path / "counts.csv").write_text("job,f,m\nnurse,45,5\nclerk,5,45\n")
    options = "--table", "--keep", "job", "--hide", "sex", "-o", tmp_path / "out"
    ran = run("bounds", tmp_path / "counts.csv", *options)
    assert ran.code == 0
    assert "job alone reads sex with 90.0%" in ran.out and "a true limit" in ran.out
    saved = json.loads((tmp_path / "out" / "bounds.json").read_text())
    assert saved["bounds"]["floor"]["lost"][0] == pytest.approx(SHARED)
    assert (tmp_path / "out" / "bounds.png").read_bytes().startswith(b"\x89PNG")


def test_records_that_show_both_labels_have_a_floor_and_a_model_lies_above_it():
    kept, hidden, noise = labels(3000, seed=1)
    model = privatizer.Privatizer(max_leak=0.2)
    model.fit(np.column_stack([kept, hidden]) + noise, kept, sensitive_features=hidden)
    kept, hidden, noise = labels(4000)
    x = np.column_stack([kept, hidden]) + noise
    found = privatizer.bounds(x, kept, sensitive_features=hidden, models=[model])
    assert found.bounds.information.kept == pytest.approx(math.log(2), abs=0.02)
    assert found.bounds.floor.lost[0] == pytest.approx(SHARED, abs=0.05)
    assert found.bounds.floor.kind == "estimate"
    (point,) = found.points
    assert point.leaked < 0.2
    assert point.lost + point.leaked > SHARED - 0.05


def test_records_that_show_nothing_have_no_floor():
    kept, hidden, noise = labels(2000)
    information = privatizer.bounds(noise, kept, sensitive_features=hidden).bounds.information
    assert information.kept < 0.01
    assert information.shared_given_record == pytest.approx(SHARED, abs=0.06)


def test_two_hidden_attributes_are_refused():
    kept, hidden, noise = labels(200)
    with pytest.raises(privatizer.InputError, match="one kept and one hidden"):
        privatizer.bounds(noise, kept, sensitive_features=np.column_stack([hidden, 1 - kept]))
