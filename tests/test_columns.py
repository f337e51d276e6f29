import datetime as dt

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from privatizer.data.columns import TableSpec, fit_table, free_text_columns
from privatizer.data.limits import MAX_CLASSES
from privatizer.data.tables import read_table
from privatizer.errors import InputError


def people(seed=0, n=200):
    rng = np.random.default_rng(seed)
    frame = pl.DataFrame(
        {
            "age": rng.integers(18, 80, n),
            "pay": np.where(rng.random(n) < 0.1, np.nan, rng.normal(3000, 900, n).round(1)),
            "joined": np.datetime64("2020-01-01") + rng.integers(0, 900, n),
            "member": rng.random(n) < 0.5,
            "city": rng.choice(["Köln", "Lyon", "New York, NY"], n),
        }
    )
    return frame.fill_nan(None)


@pytest.fixture(scope="module")
def spec():
    return fit_table(people(), {})[0]


@settings(derandomize=True, deadline=None, max_examples=30, database=None)
@given(
    seed=st.integers(0, 1000),
    order=st.permutations(people().columns),
    form=st.sampled_from(["csv", "xlsx", "parquet"]),
    european=st.booleans(),
    shouting=st.booleans(),
)
def test_the_matrix_does_not_depend_on_how_the_table_was_saved(
    tmp_path_factory, seed, order, form, european, shouting
):
    frame = people(seed)
    spec, left_out = fit_table(frame, {})
    other = frame.select(*order, extra=1)
    if shouting:
        other = other.with_columns(pl.col("city").str.to_uppercase() + " ").rename(str.upper)
    path = tmp_path_factory.getbasetemp() / f"people.{form}"
    if form == "csv":
        style = {"separator": ";", "decimal_comma": True, "date_format": "%d.%m.%Y"}
        other.write_csv(path, null_value="?", **(style if european else {}))
    else:
        (other.write_excel if form == "xlsx" else other.write_parquet)(path)
    stored = TableSpec.model_validate_json(spec.model_dump_json())
    assert left_out == []
    np.testing.assert_array_equal(stored.encode(read_table(path)), spec.encode(frame))
    decoded = spec.decode(spec.encode(frame))
    assert decoded.schema == frame.schema
    assert decoded.equals(frame)


def test_the_encoding_of_known_values():
    frame = pl.DataFrame({"x": [1, 5] * 10 + [None], "c": ["b", "a"] * 10 + ["Ada Lovelace"]})
    spec, _ = fit_table(frame, {})
    new = pl.DataFrame({"x": [5.0, np.inf, 0.0, None], "c": ["B", "?", "unseen", "a"]})
    matrix = spec.encode(new)
    assert matrix.dtype == np.float32
    np.testing.assert_array_equal(matrix, [[1, 3], [np.nan, 1], [-1.5, 0], [np.nan, 2]])
    assert spec.decode(matrix).rows() == [(5, "b"), (None, None), (0, None), (None, "a")]
    assert "Ada" not in spec.model_dump_json()


def test_float32_columns_near_a_million_keep_their_spread():
    values = (1e6 + np.random.default_rng(0).normal(size=500)).astype(np.float32)
    frame = pl.DataFrame({"x": values})
    encoded = fit_table(frame, {})[0].encode(frame)
    assert abs(encoded.mean()) < 0.06
    assert encoded.std() == pytest.approx(1, abs=0.06)


def test_times_of_day_survive():
    frame = pl.DataFrame({"at": [dt.datetime(2024, 1, 1, hour, 30) for hour in range(24)]})
    spec, _ = fit_table(frame, {})
    assert spec.decode(spec.encode(frame)).equals(frame)


def test_only_the_commonest_categories_are_stored():
    frame = pl.DataFrame({"c": [f"c{i}" for i in range(MAX_CLASSES + 50)] * 10 + ["c999"]})
    (column,) = fit_table(frame, {})[0].columns
    assert len(column.categories) == MAX_CLASSES
    assert "c999" in column.categories


def test_misleading_columns_are_left_out_and_honest_ones_kept():
    n, rng = 1000, np.random.default_rng(0)
    sex = rng.integers(0, 2, n)
    rare = (np.arange(n) < 2).astype(int)

    def flipped(share):
        return sex ^ (rng.random(n) < share)

    misleading = {
        "row": (rng.permutation(2 * n)[:n], "id"),
        "PatientID": (rng.integers(0, 400, n), "id"),
        "account": (rng.integers(10**9, 10**10, n), "id"),
        "who": ([f"Person {i}" for i in range(n)], "identifiable"),
        "first_name": ([f"Name{i % 40}" for i in range(n)], "identifiable"),
        "version": ([3] * n, "constant"),
        "notes": (["?"] * n, "empty"),
        "bonus": ([1234.5] + [None] * (n - 1), "empty"),
        "title": (np.where(flipped(0.01), "Mr", "Ms"), "copy"),
        "gender_code": (2 - sex, "copy"),
    }
    honest = {
        "height": rng.normal(size=n),
        "income": np.sort(rng.choice(10**6, n, replace=False)),
        "unix_time": 1_700_000_000 + rng.choice(10**7, n, replace=False),
        "ward_id": rng.integers(1, 9, n),
        "proxy": flipped(0.15),
        "seldom": (np.arange(n) == 500).astype(int),
        "ticked": ["x", None] * (n // 2),
    }
    frame = pl.DataFrame({name: values for name, (values, _) in misleading.items()} | honest)
    spec, left_out = fit_table(frame, {"sex": np.where(rng.random(n) < 0.9, -1, sex), "rare": rare})
    assert {left.column: left.kind for left in left_out} == {
        name: kind for name, (_, kind) in misleading.items()
    }
    assert [column.name for column in spec.columns] == list(honest)


def test_three_hundred_columns_and_a_hundred_rows():
    rng = np.random.default_rng(0)
    frame = pl.DataFrame(rng.integers(0, 2, (100, 300)))
    spec, _ = fit_table(frame, {"s": rng.integers(0, 2, 100)})
    assert spec.encode(frame).shape == (100, 300)


def test_free_text_is_told_from_names_and_categories():
    frame = pl.DataFrame(
        {
            "review": [f"I came back {i} times for the soup" for i in range(50)],
            "chinese": [f"这家店的汤很好喝{i}" for i in range(50)],
            "name": [f"Ann Lee{i}" for i in range(50)],
            "answer": ["I do not agree at all"] * 50,
        }
    )
    assert free_text_columns(frame) == ["review", "chinese"]


def test_a_stray_word_is_placed_in_the_whole_table_not_among_the_training_rows():
    frame = pl.DataFrame({"pay": [*map(str, range(90)), "about 7", *map(str, range(9))]})
    with pytest.raises(InputError, match="data row 91: 'about 7'"):
        fit_table(frame, {}, np.arange(0, 100, 2))


def test_rows_outside_training_leave_no_trace_in_the_encoding():
    training = np.arange(0, 200, 2)
    assert fit_table(people(), {}, training) == fit_table(people()[training], {})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda frame: frame.select("age"), "no column 'pay', one of the 5"),
        (lambda frame: frame.with_columns(age=pl.lit("old")), "'age', data row 1: 'old'"),
        (lambda frame: frame.with_columns(city=3), "none that the model knows"),
        (lambda frame: frame.with_columns(joined=45000), "day numbers"),
        (lambda frame: frame.with_columns(age="joined"), "holds dates"),
    ],
)
def test_a_table_that_does_not_match_is_refused(spec, change, message):
    with pytest.raises(InputError, match=message):
        spec.encode(change(people()))


def test_booleans_may_come_back_as_digits(spec):
    digits = people().with_columns(pl.col("member").cast(pl.Int8))
    np.testing.assert_array_equal(spec.encode(digits), spec.encode(people()))


def test_a_later_batch_may_hold_only_a_new_category(spec):
    assert not spec.encode(people().with_columns(city=pl.lit("Oslo")), start=200)[:, -1].any()


@pytest.mark.parametrize("name", ["age", "joined", "city"])
@pytest.mark.parametrize("gap", [None, "NA"])
def test_a_column_that_lost_its_values_is_refused_like_a_missing_one(spec, name, gap):
    emptied = people().with_columns(pl.lit(gap, pl.String).alias(name))
    with pytest.raises(InputError, match=f"'{name}' has no known value in its first 200"):
        spec.encode(emptied)
    assert len(spec.encode(emptied.head(3))) == 3
    assert len(spec.encode(emptied, start=200_000)) == 200


def test_a_column_that_had_gaps_may_be_all_gaps(spec):
    assert np.isnan(spec.encode(people().with_columns(pay=None))[:, 1]).all()
