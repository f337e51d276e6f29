import csv
import datetime as dt
import io
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xlsxwriter
from hypothesis import given, settings
from hypothesis import strategies as st

from privatizer.data import delimited
from privatizer.data.cells import categories, kind_of, numbers
from privatizer.data.limits import MAX_COLUMNS, MAX_LINE
from privatizer.data.tables import as_frame, read_table, stream_table
from privatizer.errors import InputError

ROWS = [(31, 1200.5, "Köln"), (45, 7.25, "New York"), (28, None, "Lyon")]
CLEAN = "age,pay,city\n31,1200.5,Köln\n45,7.25,New York\n28,,Lyon\n"


def saved(folder, text, name="t.csv"):
    (folder / name).write_bytes(text.encode())
    return folder / name


def workbook(path, **sheets):
    with xlsxwriter.Workbook(path, {"default_date_format": "yyyy-mm-dd"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for i, row in enumerate(rows):
                sheet.write_row(i, 0, row)
    return path


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", "|"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", "\n\n"),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace(",,", ",?,"),
        CLEAN.replace(",,", ",#DIV/0!,"),
        CLEAN.replace("1200.5", '"1,200.5"'),
        CLEAN.replace(",New York", ', "New York"'),
        CLEAN + ",,\n,,\n",
        "Staff list,,\n,,\n" + CLEAN,
        "sep=;\nage;pay;city\n31;1200,5;Köln\n45;7,25;New York\n28;NA;Lyon",
        "age;pay;city\n31;1.200,5;Köln\n45;7,25;New York\n28;;Lyon\n",
        "age;pay;city\n31;1\u00a0200,5;Köln\n45;7,25;New York\n28;;Lyon\n",
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, text):
    frame = read_table(saved(tmp_path, text, "T.CSV"))
    assert frame.columns == ["age", "pay", "city"]
    assert frame.rows() == ROWS


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("a,b\n", "no records"),
        ("a,b,a\n1,2,3\n", "2 columns named 'a'"),
        ("a,b,c\n1,2,3\n4,5\n6,7,8\n", "line 3: 2 cells.*'4,5'"),
        ("a,b,c\n1,2,3\n4,5,6\n4,5,6,7\n", "line 4: 4 cells"),
        ('a,b\n1,x\n2,"open\n3,y\n', "line 3: a quoted cell"),
        ("39,Private\n50,State\n", "--columns a,b,c"),
        ("0,male\n1,female\n2,male\n", "no header"),
        ("male\nfemale\nmale\n", "no header"),
        ("a,b\nkg,cm\n" + "1,2\n" * 9, "units"),
        ('a,b\n"1,234",x\n512,y\n', "'1,234' could set off"),
        ("a;b\n1.234;x\n512;y\n", "'1.234' could set off"),
        ("a;b\n1,5;x\n2,5;x\n3.25;y\n", "decimal point where"),
        pytest.param(",".join(f"c{i}" for i in range(MAX_COLUMNS + 1)), "limit is", id="wide"),
        pytest.param("x" * 2 * MAX_LINE, "line of over", id="long"),
    ],
)
def test_a_bad_or_ambiguous_table_gets_its_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read_table(saved(tmp_path, text))


@pytest.mark.parametrize("name", ["t.csv", "t.xlsx", "t.parquet", "t.doc"])
def test_a_damaged_or_missing_file_is_named(tmp_path, name):
    with pytest.raises(InputError, match=name):
        read_table(tmp_path / name)
    (tmp_path / name).write_bytes(b"a,b\n\xff\xfe,1\n")
    with pytest.raises(InputError, match=name):
        read_table(tmp_path / name)


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_another_encoding_is_refused_with_the_cure(tmp_path, encoding):
    path = tmp_path / "t.txt"
    path.write_bytes(CLEAN.replace(",", "\t").encode(encoding))
    with pytest.raises(InputError, match=r"t\.txt is not UTF-8.*Save it as 'CSV UTF-8'"):
        read_table(path)


@pytest.mark.parametrize(
    "text",
    [
        'n,x\n(3),"(1,200.5)"\n4,7.25\n',
        "n,x\n3-,1200.5-\n4,7.25\n",
        "n;x\n−3;1.200,5-\n4;7,25\n",
    ],
)
def test_negative_numbers_may_be_written_as_in_accounts(tmp_path, text):
    assert read_table(saved(tmp_path, text)).rows() == [(-3, -1200.5), (4, 7.25)]


SALES = "shop,city,units,pay\n" + "".join(f"s{i},Lyon,{i},{i}.25\n" for i in range(1, 9))


@pytest.mark.parametrize(
    "last",
    ["Total,,36,38.0", ",,,\nGrand Total:,,,38\n,,,", ",,36,38", "Razem,,36,38", "Mean,,4.5,4.75"],
)
def test_a_row_of_totals_is_refused(tmp_path, monkeypatch, last):
    path = saved(tmp_path, SALES + last)
    with pytest.raises(InputError, match="row of totals"):
        read_table(path)
    monkeypatch.setattr(delimited, "BLOCK", 1)
    with pytest.raises(InputError, match="row of totals"):
        list(stream_table(path))


def test_a_workbook_with_totals_below_its_ids_is_refused(tmp_path):
    rows = [["id", "pay"], *([i, 10.5] for i in range(8)), ["Total", 84]]
    with pytest.raises(InputError, match="row of totals"):
        read_table(workbook(tmp_path / "t.xlsx", data=rows))


@pytest.mark.parametrize(
    "text",
    [
        SALES + "Total,Paris,3,2.5\n",
        SALES + "s9,Lyon,36,2.5\n",
        SALES + "s9,Lyon,9000,9000.5\n",
        "surgery,days\n" + "Partial,3\nTotal,5\n" * 4,
        "a,b,c\n1,1,0\n" + "0,0,1\n" * 6 + "1,1,0\n",
    ],
)
def test_a_record_that_resembles_totals_is_kept(tmp_path, text):
    assert read_table(saved(tmp_path, text)).height == text.count("\n") - 1


def test_a_column_borrows_the_decimal_mark_of_its_table(tmp_path):
    assert read_table(saved(tmp_path, "a;b\n1.234;0,5\n")).row(0) == (1234, 0.5)
    assert read_table(saved(tmp_path, "a;b\n1.234;0.5\n")).row(0) == (1.234, 0.5)
    assert read_table(saved(tmp_path, "pay\n1,5\n2\n2,25\n"))["pay"].to_list() == [1.5, 2, 2.25]


def test_addresses_with_points_do_not_set_the_decimal_mark(tmp_path):
    text = "host,x\n192.168.100.200,1.234\n10.0.0.1,2.345\n10.0.0.2,3.456\n"
    assert read_table(saved(tmp_path, text))["x"].to_list() == [1.234, 2.345, 3.456]


def test_a_table_of_over_a_thousand_columns_keeps_its_shape(tmp_path):
    frame = pl.DataFrame(np.arange(3600).reshape(3, 1200))
    assert read_table(saved(tmp_path, frame.write_csv())).equals(frame)


def test_ids_keep_their_digits(tmp_path):
    text = "zip,id\n02134,90000000000000000001\n10115,90000000000000000002\n"
    frame = read_table(saved(tmp_path, text))
    assert frame["zip"][0] == "02134"
    assert categories(frame["id"])[0].tolist() == [0, 1]


def test_names_stand_in_for_a_header(tmp_path):
    path = saved(tmp_path, "|1x3 title\n25, Private, <=50K.\n38, ?, >50K.\n", "adult.test")
    frame = read_table(path, names=["age", "work", "income"])
    assert frame.rows() == [(25, "Private", "<=50K."), (38, "?", ">50K.")]
    assert read_table(saved(tmp_path, CLEAN), names=["age", "pay", "city"]).rows() == ROWS
    for names in (["a", "b"], ["a", "b", "c", "d"]):
        with pytest.raises(InputError, match="has 3 columns"):
            read_table(path, names=names)


def test_the_default_names_of_pandas_are_a_header(tmp_path):
    frame = read_table(saved(tmp_path, ",0,1\n0,0.5,1.5\n1,2.5,3.5\n"))
    assert frame.columns == ["unnamed 1", "0", "1"]
    assert frame.height == 2


def test_a_gap_in_a_file_of_labels_is_a_record(tmp_path, monkeypatch):
    path = saved(tmp_path, "sex\n\nm\n\n\nf\n\n")
    assert read_table(path)["sex"].to_list() == [None, "m", None, None, "f"]
    assert read_table(path, records=6)["sex"].to_list() == [None, "m", None, None, "f", None]
    assert read_table(path, records=2)["sex"].to_list() == ["m", "f"]
    monkeypatch.setattr(delimited, "BLOCK", 1)
    assert pl.concat(stream_table(path))["sex"].to_list() == [None, "m", None, None, "f"]
    assert read_table(saved(tmp_path, "a,b\nx,y\n,\nz,w\n")).row(1) == (None, None)


def test_empty_rows_of_a_wide_table_are_spacing_unless_the_count_says_otherwise(tmp_path):
    path = saved(tmp_path, "a,b,c,d\n1,2,3,4\n,,,\n5,6,7,8\n")
    assert read_table(path)["a"].to_list() == [1, 5]
    assert read_table(path, records=3)["a"].to_list() == [1, None, 5]


def test_a_stream_remembers_the_notation_of_earlier_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK", 1)
    path = saved(tmp_path, "day;x\n31/01/2024;0,5\n01/02/2024;1.234\n")
    rows = [row for batch in stream_table(path) for row in batch.rows()]
    assert rows == [(dt.date(2024, 1, 31), 0.5), (dt.date(2024, 2, 1), 1234)]
    with pytest.raises(InputError, match="others the month"):
        list(stream_table(saved(tmp_path, "day,x\n31/01/2024,1\n01/31/2024,2\n")))


def test_parquet_streams_in_order(tmp_path):
    frame = pl.DataFrame({"x": np.arange(25.0), "c": ["a"] * 25})
    frame.write_parquet(tmp_path / "t [1].parquet")
    batches = list(stream_table(tmp_path / "t [1].parquet", rows=10))
    assert [batch.height for batch in batches] == [10, 10, 5]
    assert pl.concat(batches).equals(frame)


def test_a_workbook_keeps_its_values_exactly(tmp_path):
    body = [[1.2345678901234e-7 * i, dt.date(2024, 1, i), " a "] for i in range(1, 9)]
    table = [["Title"], [], ["x", "day", "c"], *body]
    frame = read_table(workbook(tmp_path / "t.xlsx", notes=[["Read me"]], data=table))
    assert frame["x"].to_list() == pytest.approx([row[0] for row in body], rel=1e-15)
    assert frame.row(1)[1:] == (dt.datetime(2024, 1, 2), "a")
    with pytest.raises(InputError, match="several sheets"):
        read_table(workbook(tmp_path / "two.xlsx", first=table, second=table))
    with pytest.raises(InputError, match="is empty"):
        read_table(workbook(tmp_path / "none.xlsx", first=[]))


words = st.text('ab,;\t"\n é', max_size=6).map(lambda text: f"w{text}z")
amounts = st.none() | st.integers(-(10**8), 10**8).map(lambda cents: cents / 100)


@settings(derandomize=True, deadline=None, max_examples=80, database=None)
@given(
    rows=st.lists(st.tuples(st.integers(-999, 999), words, amounts), min_size=1, max_size=12),
    separator=st.sampled_from(",;\t"),
    decimal=st.sampled_from(".,"),
    grouped=st.booleans(),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    ending=st.sampled_from(["\n", "\r\n", "\n\n"]),
    block=st.sampled_from([1, 40, 10_000]),
)
def test_any_dialect_gives_back_every_cell(
    tmp_path_factory, rows, separator, decimal, grouped, quoting, ending, block
):
    marks = str.maketrans(".,", ".," if decimal == "." else ",.")
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, quoting=quoting, lineterminator=ending)
    writer.writerow(["n", "word", "amount"])
    for n, word, amount in rows:
        spelled = "" if amount is None else format(amount, ",.2f" if grouped else ".2f")
        writer.writerow([n, word, spelled.translate(marks)])
    path = saved(tmp_path_factory.getbasetemp(), text.getvalue())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(delimited, "BLOCK", block)
        assert read_table(path).rows() == rows
        assert [row for batch in stream_table(path, rows=5) for row in batch.rows()] == rows


@pytest.mark.parametrize(
    "labels",
    [
        ["b", "a", None],
        [2, 1, float("nan")],
        [True, False, None],
        np.array([2.0, 1, np.nan], dtype=np.float16),
        np.array([[2], ["1.0"], [None]], dtype=object),
        np.array([b"b", b"a", b""]),
        pd.Series(["b", "a", None], index=[7, 3, 5]),
        pd.Series([2, 1, pd.NA], dtype="Int64"),
        pd.Series([True, False, pd.NA], dtype="boolean"),
        pd.Series(["b", "a", np.nan], dtype=object),
        pd.Series(pd.to_datetime(["2024-02-01", "2024-01-01", None], utc=True)),
        pd.Series(pd.to_timedelta([2, 1, None], unit="s")),
        pd.Categorical([2, 1, None]),
        pd.cut(pd.Series([7, 2, None]), [0, 5, 9]),
        pd.DataFrame({"s": pd.Categorical(["b", "a", None])}),
        pl.Series(["b", "a", None], dtype=pl.Enum(["b", "a"])),
        pl.LazyFrame({"s": [2, 1, None]}),
        {"s": ["b", "a", None]},
        [{"s": "b"}, {"s": "a"}, {}],
    ],
)
def test_labels_in_any_container_give_the_same_classes(labels):
    frame = as_frame(labels)
    assert frame.width == 1
    assert categories(frame.to_series())[0].tolist() == [1, 0, -1]


def test_frames_get_names_and_kinds():
    assert as_frame([1, 2], "y").columns == ["y"]
    mixed = as_frame(np.array([[1.5, "a"], [2, "b"]], dtype=object))
    assert mixed.columns == ["x0", "x1"]
    assert numbers(mixed["x0"]).tolist() == [1.5, 2]
    assert kind_of(as_frame(pd.Series([1, 2], dtype="category")).to_series()) == "text"


@pytest.mark.parametrize(
    "bad",
    [
        np.zeros((2, 2, 2)),
        [[1, 2], [3]],
        {"a": [1], "b": [1, 2]},
        5,
        pd.DataFrame([[1, 2]], columns=["a", "a"]),
    ],
)
def test_what_is_no_table_is_refused(bad):
    with pytest.raises(InputError):
        as_frame(bad)


def test_reading_needs_neither_pyarrow_nor_the_heavy_libraries(tmp_path):
    path = workbook(tmp_path / "t.xlsx", data=[["a", "b"], [1, "x"]])
    script = f"""
import sys
sys.modules["pyarrow"] = None
from privatizer.data import columns, files, images, tables, writers
assert tables.read_table({str(path)!r}).rows() == [(1, "x")]
assert not {{"torch", "pandas", "sklearn"}} & set(sys.modules)
import pandas
frame = pandas.DataFrame({{"a": ["x", None], "b": pandas.array([1, None])}})
assert tables.as_frame(frame).rows() == [("x", 1), (None, None)]
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.skipif("PRIVATIZER_DATA" not in os.environ, reason="needs the public data sets")
@pytest.mark.parametrize(
    ("name", "header", "shape"),
    [
        ("adult/adult.data", False, (32561, 15)),
        ("adult/adult.test", False, (16281, 15)),
        ("bank/bank.csv", True, (4521, 17)),
        ("student/student-por.csv", True, (649, 33)),
        ("communities/communities.data", False, (1994, 128)),
    ],
)
def test_public_tables_read_as_published(name, header, shape):
    names = None if header else [f"c{i}" for i in range(shape[1])]
    assert read_table(Path(os.environ["PRIVATIZER_DATA"], name), names=names).shape == shape
