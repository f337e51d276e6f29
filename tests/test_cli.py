import json
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from PIL import Image
from samples import people, picture_folder, vectors

from privatizer import Privatizer

ROLES = "--keep", "hired", "--hide", "sex"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cli")
    people(10_000).write_csv(folder / "people.csv")
    people(8000, seed=1).write_csv(folder / "fresh.csv")
    model = Privatizer().fit(folder / "people.csv", "hired", sensitive_features="sex")
    model.save(folder / "model")
    return folder


def test_the_demo_certifies_adult(run, tmp_path):
    ran = run("demo", "-o", tmp_path / "m", "--json")
    evidence = json.loads(ran.out)
    assert ran.code == 0 and evidence == json.loads((tmp_path / "m/evidence.json").read_text())
    assert (evidence["verdict"], evidence["max_leak"], evidence["confidence"]) == (
        "certified",
        0.05,
        0.95,
    )
    assert evidence["hide"]["sex"]["guess"] == 0.5 and evidence["hide"]["sex"]["certified"] <= 0.55
    assert evidence["keep"]["income"]["accuracy"] > 0.845
    assert "smallest budget" in ran.err
    files = {"model.json", "weights.safetensors", "evidence.json", "report.html"}
    assert {path.name for path in (tmp_path / "m").iterdir()} == files


@pytest.mark.parametrize("suffix", [".csv", ".parquet", ".npy"])
def test_apply_predict_and_audit(run, folder, tmp_path, suffix):
    release, fresh = tmp_path / f"release{suffix}", folder / "fresh.csv"
    assert run("apply", folder / "model", fresh, "-o", release).code == 0
    assert run("predict", folder / "model", release, "-o", tmp_path / "p.csv").code == 0
    assert (pl.read_csv(tmp_path / "p.csv")["hired"] == pl.read_csv(fresh)["hired"]).mean() > 0.85
    ran = run(
        "audit",
        release,
        "--labels",
        fresh,
        *ROLES,
        "--unseen",
        "--max-leak",
        0.06,
        "-o",
        tmp_path / "a",
    )
    assert ran.code == 0 and "Verdict: certified" in ran.out
    assert (tmp_path / "a/report.html").exists()


def test_another_process_gives_the_same_release(folder, tmp_path):
    command = "apply", folder / "model", folder / "fresh.csv", "-o", tmp_path / "r.npy"
    subprocess.run([sys.executable, "-m", "privatizer", *command], check=True)
    here = Privatizer.load(folder / "model").transform(folder / "fresh.csv")
    assert np.array_equal(np.load(tmp_path / "r.npy"), here)


def test_a_table_saved_another_way_gives_the_same_release(run, folder, tmp_path):
    fresh = pl.read_csv(folder / "fresh.csv").head(300)
    other = fresh.select(fresh.columns[::-1]).with_columns(
        pl.col("job").str.to_uppercase(), extra=1
    )
    body = other.write_csv(separator=";", decimal_comma=True, line_terminator="\r\n")
    (tmp_path / "export.CSV").write_text(f"\ufeffStaff export\r\n\r\n{body}\r\n", newline="")
    assert (
        run("apply", folder / "model", tmp_path / "export.CSV", "-o", tmp_path / "r.npy").code == 0
    )
    assert np.array_equal(
        np.load(tmp_path / "r.npy"), Privatizer.load(folder / "model").transform(fresh)
    )


def test_a_refused_release_leaves_nothing(run, folder, tmp_path):
    people(2000, seed=2).sort("sex").write_csv(tmp_path / "sorted.csv")
    ran = run("apply", folder / "model", tmp_path / "sorted.csv", "-o", tmp_path / "r.csv")
    assert ran.code == 1 and "Shuffle" in ran.err
    assert [path.name for path in tmp_path.iterdir()] == ["sorted.csv"]


def test_an_inconclusive_fit_is_saved_but_not_applied(run, tmp_path):
    people(300).write_csv(data := tmp_path / "small.csv")
    ran = run("fit", data, *ROLES, "-o", tmp_path / "m")
    assert ran.code == 3 and "Verdict: inconclusive" in ran.out
    assert run("apply", tmp_path / "m", data, "-o", tmp_path / "r.csv").code == 3
    assert (
        run("apply", tmp_path / "m", data, "-o", tmp_path / "r.csv", "--accept-leak", 0.4).code == 0
    )


BAD = {
    "unknown column": (["people.csv", "--keep", "hierd", "--hide", "sex"], "hired"),
    "one class": (["men.csv", *ROLES], "only one class"),
    "kept and hidden": (["people.csv", "--keep", "sex", "--hide", "sex"], "both kept and hidden"),
    "group and hidden": (["people.csv", *ROLES, "--group", "sex"], "both the group and hidden"),
    "nothing kept": (["people.csv", "--hide", "sex"], "--keep"),
    "no file": (["nowhere.csv", *ROLES], "does not exist"),
    "no labels": (["x.npy", *ROLES], "--labels"),
    "other length": (["x.npy", "--labels", "people.csv", *ROLES], "50 records but 200"),
    "budget": (["people.csv", *ROLES, "--max-leak", "5"], "--max-leak"),
    "method": (["people.csv", *ROLES, "--method", "magic"], "adv-ppco"),
    "idle option": (["people.csv", *ROLES, "--weight", "2"], "--weight does not apply"),
    "bins": (["people.csv", *ROLES, "--bins", "sex=x"], "--bins"),
    "merge": (["people.csv", *ROLES, "--merge", "sex=male,mail"], "Cannot merge 'mail'"),
    "not an array": (["text.npy", "--labels", "people.csv", *ROLES], "not a readable NumPy"),
    "corrupt image": (["faces/manifest.csv", "--keep", "top", "--hide", "red"], "0003.png"),
}


@pytest.mark.parametrize("case", BAD)
def test_bad_input_gets_one_message_and_writes_nothing(run, tmp_path, monkeypatch, case):
    monkeypatch.chdir(tmp_path)
    people(200).write_csv("people.csv")
    people(200).with_columns(sex=pl.lit("male")).write_csv("men.csv")
    np.save("x.npy", vectors(50)[0])
    (tmp_path / "text.npy").write_text("hello")
    picture_folder(tmp_path / "faces", 20)
    (tmp_path / "faces/images/0003.png").write_bytes(b"\x89PNG")
    before, (arguments, message) = set(tmp_path.iterdir()), BAD[case]
    ran = run("fit", *arguments, "-o", "m")
    assert ran.code == 2 and message in ran.err and len(ran.err.splitlines()) == 1
    assert set(tmp_path.iterdir()) == before


def test_an_existing_output_is_never_replaced(run, folder):
    before = (folder / "fresh.csv").read_bytes()
    ran = run("apply", folder / "model", folder / "people.csv", "-o", folder / "fresh.csv")
    assert ran.code == 2 and (folder / "fresh.csv").read_bytes() == before
    assert run("fit", folder / "people.csv", *ROLES, "-o", folder / "model").code == 2


def test_names_stay_text_in_the_terminal_and_in_csv(run, tmp_path):
    table = people(300).rename({"sex": "[red]s\x1b[2J", "hired": "=cmd()"})
    table.write_parquet(tmp_path / "t.parquet")
    roles = "--keep", "=cmd()", "--hide", "[red]s\x1b[2J"
    ran = run("fit", tmp_path / "t.parquet", *roles, "-o", tmp_path / "m")
    assert "\x1b" not in ran.out + ran.err and "[red]s" in ran.out and "[red]s" in ran.err
    run(
        "apply",
        tmp_path / "m",
        tmp_path / "t.parquet",
        "-o",
        tmp_path / "r.csv",
        "--accept-leak",
        1,
    )
    assert (tmp_path / "r.csv").read_text().startswith("'=cmd()")
    assert run("predict", tmp_path / "m", tmp_path / "r.csv", "-o", tmp_path / "p.csv").code == 0


def test_a_folder_of_images_leaves_under_random_names_with_the_key_outside(run, tmp_path):
    manifest = picture_folder(tmp_path / "in", 500, side=24)
    options = "--same-space", "--max-leak", 0.2, "--epochs", 4, "--image-size", 16
    data = tmp_path / "in/images", "--labels", manifest
    assert (
        run("fit", *data, "--keep", "top", "--hide", "red", *options, "-o", tmp_path / "m").code
        == 0
    )
    assert run("apply", tmp_path / "m", manifest, "-o", tmp_path / "out").code == 0
    key = pl.read_csv(tmp_path / "out.key.csv")
    assert sorted(key["path"]) == sorted(path.name for path in (tmp_path / "out").iterdir())
    assert key["path"].to_list() != sorted(key["path"])
    images = [Image.open(tmp_path / "out" / name).copy() for name in key["path"]]
    assert {image.size for image in images} == {(24, 24)} and not any(i.info for i in images)
    brighter_top = [np.mean(np.asarray(i)[:12]) > np.mean(np.asarray(i)[12:]) for i in images]
    assert np.mean(brighter_top == pl.read_csv(manifest)["top"].to_numpy()) > 0.95
    assert run("predict", tmp_path / "m", tmp_path / "out", "-o", tmp_path / "p.csv").code == 0
    served = key.join(pl.read_csv(tmp_path / "p.csv"), on="path", maintain_order="left")
    assert (served["top"].to_numpy() == brighter_top).all()


def test_the_frontier_trains_one_backbone_and_trades_leak_for_accuracy(
    run, folder, tmp_path, monkeypatch
):
    from privatizer.methods import code

    calls, train = [], code.train_estimator
    monkeypatch.setattr(code, "train_estimator", lambda *a: calls.append(train(*a)))
    choices = (
        "--budget",
        0.04,
        "--budget",
        0.15,
        "--method",
        "code",
        "--method",
        "dnn",
        "--epochs",
        6,
    )
    assert run("frontier", folder / "people.csv", *ROLES, *choices, "-o", tmp_path / "f").code == 0
    table = pl.read_csv(tmp_path / "f/frontier.csv")
    assert table["method"].to_list() == [
        "code",
        "code",
        "dnn",
        "raw records",
        "label only",
        "linear erasure",
    ]
    assert (
        table["certified"][0] < table["certified"][1]
        and table["accuracy"][0] < table["accuracy"][1]
    )
    assert len(calls) == 1 and Image.open(tmp_path / "f/frontier.png").width > 500


def test_help_imports_nothing_heavy():
    script = (
        "import sys; from privatizer.cli import app; app(['--help'], standalone_mode=False);"
        "assert not {'torch', 'numpy', 'polars', 'sklearn'} & set(sys.modules)"
    )
    ran = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert "frontier" in ran.stdout and "--install-completion" in ran.stdout
