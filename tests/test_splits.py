import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import people, pictures

from privatizer import InputError, Privatizer
from privatizer.data import splits
from privatizer.data.attributes import is_numeric, of_numbers
from privatizer.data.sources import open_source


def prepared(data, y, secret, groups=None, **parameters):
    return Privatizer(**parameters).prepare(open_source(data), y, secret, groups)


def parts(found):
    return [part.x.index for part in (found.train, found.validation, found.held_out)]


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.integers(0, 10_000), st.integers(8, 150), st.booleans())
def test_every_record_is_in_one_part_and_no_group_in_two(seed, count, secret_varies):
    rng = np.random.default_rng(seed)
    groups = rng.integers(count, size=300)
    secret = rng.integers(2, size=300) if secret_varies else groups % 2
    found = parts(prepared(rng.normal(size=(300, 2)), rng.integers(2, size=300), secret, groups))
    assert sorted(np.concatenate(found)) == list(range(300))
    assert all(map(len, found))
    assert sum(len(set(groups[rows])) for rows in found) == len(set(groups))


def test_the_held_out_records_do_not_depend_on_the_seed():
    first, second = (parts(prepared(people(2000), "hired", "sex", random_state=s)) for s in (0, 1))
    assert np.array_equal(first[2], second[2])
    assert not np.array_equal(first[1], second[1])


def test_copies_of_an_image_stay_together_and_count_once():
    x, kept, secret = pictures(150)
    found = prepared(np.concatenate([x, x // 2 * 2]), np.tile(kept, 2), np.tile(secret, 2))
    assert all(set(rows % 150) == set(rows[rows < 150]) for rows in parts(found))
    assert found.proofs[0].counts.sum() == 150


def test_equal_rows_of_a_table_are_different_people():
    found = prepared(people(1000).select("job", "sex", "hired"), "hired", "sex")
    assert found.proofs[0].counts.sum() == 1000


def test_a_column_that_plainly_names_people_groups_their_records():
    table = people(40)[np.repeat(np.arange(40), 25)].with_columns(user_id=np.arange(1000) // 25)
    found = prepared(table, "hired", "sex")
    assert found.grouped and found.proofs[0].counts.sum() == 40
    assert not prepared(table, "hired", "sex", ignore=["user_id"]).grouped


def test_records_without_a_secret_train_but_are_not_held_out():
    table = people(2000).with_columns(sex=pl.when(pl.int_range(2000) % 10 == 0).then("sex"))
    found = prepared(table, "hired", "sex")
    assert (found.held_out.hidden >= 0).all() and (found.train.hidden < 0).sum() > 1500


def test_weights_restore_the_population_shares():
    table = people(20_000)
    held_out = prepared(table, "hired", "sex").held_out
    assert held_out.hidden.mean() == pytest.approx(0.5, abs=0.01)
    share = np.average(held_out.hidden[:, 0], weights=held_out.weights)
    assert share == pytest.approx((table["sex"] == "male").mean(), abs=1e-3)


def test_joined_groups_are_transitive():
    found = splits.joined(np.array([0, 0, 1, 1, 2]), np.array([5, 6, 6, 7, 8]))
    assert len(set(found[:4])) == 1 and found[4] != found[0]


def test_a_heavily_tied_value_gets_its_own_bin():
    values = pl.Series("gain", [0.0] * 900 + list(range(1, 101)))
    attribute = of_numbers(values, 4)
    classes = attribute.indices(pl.DataFrame([values]))
    assert set(classes[:900]) == {0} and 0 not in classes[900:]


def test_bins_are_even_and_a_constant_has_none():
    values = pl.Series("x", np.random.default_rng(0).normal(size=1000))
    assert np.bincount(of_numbers(values, 4).indices(pl.DataFrame([values]))).tolist() == [250] * 4
    with pytest.raises(InputError, match="fewer than two bins"):
        of_numbers(pl.Series("x", [3.0] * 50), 4)


def test_numbered_people_are_classes_and_ages_are_numbers():
    assert not is_numeric(pl.Series("who", np.arange(2400) % 24 + 1))
    assert not is_numeric(pl.Series("subject", np.arange(2400) % 200 * 7))
    assert is_numeric(pl.Series("age", np.random.default_rng(0).normal(40, 8, 2400).round()))
