import csv
import errno
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from privatizer.data.files import check_free, published
from privatizer.data.tables import read_table
from privatizer.data.writers import plain, write_array, write_table
from privatizer.errors import InputError, PrivatizerError


def write(draft, folder):
    (draft / "part" if folder else draft).write_text("new")


@pytest.mark.parametrize("folder", [False, True])
def test_an_output_appears_only_when_whole(tmp_path, folder):
    path = tmp_path / "new" / "out.csv"
    with published(path, folder=folder) as draft:
        write(draft, folder)
        assert draft.name.startswith(".") and draft.suffix == ".csv"
        assert not path.exists()
    assert (path / "part" if folder else path).read_text() == "new"
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("folder", [False, True])
@pytest.mark.parametrize(
    ("fault", "seen"),
    [(KeyboardInterrupt(), KeyboardInterrupt), (OSError(errno.ENOSPC, "full"), PrivatizerError)],
)
def test_a_fault_leaves_nothing(tmp_path, folder, fault, seen):
    with pytest.raises(seen), published(tmp_path / "out", folder=folder) as draft:
        write(draft, folder)
        raise fault
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("folder", [False, True])
def test_what_appeared_meanwhile_is_not_replaced(tmp_path, folder):
    path = tmp_path / "out"
    with pytest.raises(InputError, match="already exists"), published(path, folder=folder) as draft:
        write(draft, folder)
        path.write_text("theirs")
    assert path.read_text() == "theirs"
    assert list(tmp_path.iterdir()) == [path]


def test_a_taken_or_impossible_path_is_refused_early(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="already exists"):
        check_free(tmp_path / "file")
    with pytest.raises(InputError, match="not a folder"):
        check_free(tmp_path / "file" / "deeper" / "out")


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on file sizes")
def test_every_writer_reports_running_out_of_room(tmp_path):
    script = """
import resource, sys
from pathlib import Path
import numpy as np, polars as pl
from privatizer.data.files import published
from privatizer.data.writers import write_array, write_table
from privatizer.errors import PrivatizerError
resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
for name, rows in [("a.csv", 5000), ("a.npy", 5000), ("a.parquet", 5000), ("b.parquet", 50_000)]:
    batches = np.random.default_rng(0).random((9, rows, 1))
    try:
        with published(Path(sys.argv[1], name)) as draft:
            if name == "a.npy":
                write_array(batches, draft)
            else:
                write_table(map(pl.DataFrame, batches), draft)
    except PrivatizerError as error:
        print(error)
"""
    done = subprocess.run([sys.executable, "-c", script, tmp_path], capture_output=True, text=True)
    assert done.stdout.count("Could not write") == 4, done.stderr
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("suffix", ["csv", "TSV", "parquet"])
def test_batches_make_one_table(tmp_path, suffix):
    frame = pl.DataFrame(
        {"x": [-3.5, None, 1e-9], "label": ["<=50K", "=1+1", None], "n": [1, 2, 3]}
    )
    write_table(iter([frame.head(2), frame.tail(1)]), tmp_path / f"t.{suffix}")
    assert read_table(tmp_path / f"t.{suffix}").equals(frame)
    assert len(list(tmp_path.iterdir())) == 1


def test_a_lone_column_keeps_its_last_gap(tmp_path):
    write_table([pl.DataFrame({"x": [1, None]})], tmp_path / "t.csv")
    assert read_table(tmp_path / "t.csv")["x"].to_list() == [1, None]


@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical, pl.Enum])
def test_formulas_stay_text(tmp_path, dtype):
    cells = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", "-3", "<=50K", "'tis"]
    series = pl.Series("=name", cells, dtype=pl.Enum(cells) if dtype is pl.Enum else dtype)
    write_table([series.to_frame()], tmp_path / "t.csv")
    with (tmp_path / "t.csv").open() as file:
        written = [row[0] for row in csv.reader(file)]
    assert written == ["'=name", *("'" + cell for cell in cells[:5]), *cells[5:]]


@settings(derandomize=True, deadline=None, max_examples=50, database=None)
@given(st.lists(st.text("='+-@a,\"", min_size=1, max_size=4), min_size=1, max_size=6))
def test_the_reader_undoes_the_neutralising(tmp_path_factory, cells):
    frame = pl.DataFrame({"@n": range(len(cells)), "text": cells})
    path = tmp_path_factory.getbasetemp() / "formulas.csv"
    write_table([frame], path)
    assert read_table(path).equals(frame)


def test_batches_make_one_array(tmp_path):
    array = np.asfortranarray(np.arange(6000, dtype=np.float32).reshape(1000, 2, 3))
    write_array(iter([array[:1], array[:0], array[1:]]), tmp_path / "a.npy")
    np.testing.assert_array_equal(np.load(tmp_path / "a.npy"), array, strict=True)


def test_control_characters_are_spelled_out():
    assert plain("é\x1b[2J\r\x9b\u202e\nb") == "é\\x1b[2J\\r\\x9b\\u202e\nb"
