import datetime as dt

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from privatizer.data.cells import categories, column, find_column, key, kind_of, numbers
from privatizer.errors import InputError

seeded = settings(derandomize=True, deadline=None, max_examples=40, database=None)


@pytest.mark.parametrize(
    "spellings",
    [
        ("1", "1.0", " 01", "+1", "1e0", "１"),
        ("100", "100.00", "1e2"),
        ("0", "-0.0"),
        ("Male", "male ", "MALE"),
        ("<=50K", "<=50K."),
        ("São Paulo", "Sa\u0303o\u00a0Paulo"),
    ],
)
def test_spellings_of_one_value_share_a_key(spellings):
    assert len({key(text) for text in spellings}) == 1


def test_different_values_keep_different_keys():
    values = ["1", "10", "0.1", "-1", "A+", "A-", str(2**70), str(2**70 + 1)]
    assert len({key(text) for text in values}) == len(values)


def test_classes_are_ordered_by_value_and_named_by_the_commonest_spelling():
    rows, names = categories(pl.Series(["male ", "10", "Male", "?", "2.0", "Male", None, "None"]))
    assert names == ["2.0", "10", "Male", "None"]
    assert rows.tolist() == [2, 1, 2, -1, 0, 2, -1, 3]
    rows, names = categories(pl.Series([2.0, 1.0, np.nan, np.inf]))
    assert (rows.tolist(), names) == ([1, 0, -1, -1], ["1", "2"])


@seeded
@given(st.lists(st.none() | st.text("aAb1.0 ?", max_size=3)), st.randoms())
def test_classes_do_not_depend_on_the_order_of_rows(values, random):
    order = random.sample(range(len(values)), len(values))
    rows, names = categories(pl.Series(values, dtype=pl.String))
    shuffled, same_names = categories(pl.Series([values[i] for i in order], dtype=pl.String))
    assert (shuffled.tolist(), same_names) == (rows[order].tolist(), names)


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        (["1", "?", "2.5", "-"], "number"),
        ([*map(str, range(50)), "about 7"], "number"),
        ([f"${i}" for i in range(50)], "number"),
        (["1", "2", "3", "4+"] * 20, "text"),
        ([True, False], "text"),
        (["none", "none"], "text"),
        (["2024-01-31", "NA"], "date"),
        ([dt.time(1), dt.time(2)], "number"),
        (["?", "", None], "empty"),
        ([np.nan, np.inf], "empty"),
    ],
)
def test_kinds(values, kind):
    assert kind_of(pl.Series(values)) == kind


def test_gaps_and_infinities_are_nan_and_text_is_named():
    values = numbers(pl.Series([" 1.5 ", "−2", "?", "NA", "", None, "inf", "1e999"]))
    np.testing.assert_array_equal(values, [1.5, -2] + [np.nan] * 6)
    assert numbers(pl.Series([dt.time(0, 1)])).tolist() == [60]
    with pytest.raises(InputError, match="'pay', data row 102: 'ten'"):
        numbers(pl.Series("pay", ["1", "ten"]), start=100)
    with pytest.raises(InputError, match="several columns"):
        kind_of(pl.Series([[1, 2]]))


@seeded
@given(
    st.lists(st.dates(dt.date(1970, 1, 1), dt.date(2060, 1, 1)), max_size=5),
    st.sampled_from(
        [
            "%Y-%m-%d",
            "%Y/%m/%d",
            "%d/%m/%Y",
            "%m/%d/%Y",
            "%m/%d/%y",
            "%d.%m.%Y",
            "%d %b %Y",
            "%d-%b-%y",
            "%B %d, %Y",
        ]
    ),
    st.sampled_from(["", " 12:00", " 12:00:00.000", " 12:00 PM", "T12:00:00Z", "T14:00:00+02:00"]),
)
def test_dates_in_any_spelling(dates, day, time):
    dates = [*dates, dt.date(2024, 1, 31)]
    expected = [(date - dt.date(1970, 1, 1)).days + 0.5 * bool(time) for date in dates]
    assert numbers(pl.Series([date.strftime(day) + time for date in dates])).tolist() == expected


def test_doubtful_and_impossible_dates_are_refused():
    with pytest.raises(InputError, match="'01/02/2024' could have the day or the month first"):
        numbers(pl.Series(["03/03/2024", "01/02/2024"]))
    with pytest.raises(InputError, match="row 2: '2023-02-30'"):
        numbers(pl.Series(["2023-02-28", "2023-02-30"]))


def test_columns_are_found_despite_case_and_spaces():
    assert find_column(["Sex ", "sex"], "sex") == "sex"
    assert find_column(["Marital Status"], "maritalstatus") == "Marital Status"
    assert find_column(["age"], "sex") is None
    with pytest.raises(InputError, match="exact name"):
        find_column(["Sex", "SEX"], "sex")
    with pytest.raises(InputError, match="Close names: 'income'"):
        column(pl.DataFrame({"income": [1], "age": [2]}), "incme")
