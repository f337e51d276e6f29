"""The wheel, installed outside the checkout and run without any optional dependency."""

import json
import os
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest
from samples import people, picture_folder

ROOT = Path(__file__).parents[1]
OPTIONAL = ("onnx", "onnxruntime", "onnxscript", "transformers", "ray", "pandas", "pyarrow")
COMMANDS = {
    "demo": "demo --json",
    "fit": "fit people.csv --keep hired --hide sex --epochs 1 -o model",
    "apply": "apply model fresh.parquet --accept-leak 1 -o release.parquet",
    "export": "export model --accept-leak 1 -o model.onnx",
    "backbone": "fit manifest.csv --keep top --hide red --backbone some/model -o other",
}
# PyTorch is slow to import, so one process runs all the commands.
SCRIPT = """
import contextlib, importlib.metadata, io, json, pathlib, sys
from importlib.machinery import PathFinder

optional, commands = json.loads(sys.argv[1])

class Hiding(PathFinder):
    @classmethod
    def find_spec(cls, name, path=None, target=None):
        return None if name in optional else super().find_spec(name, path, target)

sys.meta_path[sys.meta_path.index(PathFinder)] = Hiding
import privatizer

(script,) = importlib.metadata.distribution("privatizer").entry_points.select(name="privatizer")
ran = {"package": privatizer.__file__}
for name, command in commands.items():
    sys.argv, out, err = ["privatizer", *command.split()], io.StringIO(), io.StringIO()
    try:
        with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
            script.load()()
    except SystemExit as stop:
        ran[name] = {"code": stop.code or 0, "out": out.getvalue(), "err": err.getvalue()}
pathlib.Path("ran.json").write_text(json.dumps(ran))
"""


def python(*arguments, **options):
    subprocess.run([sys.executable, *arguments], check=True, **options)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    dist, site = tmp_path_factory.mktemp("dist"), tmp_path_factory.mktemp("site")
    python("-m", "build", "--wheel", "--no-isolation", "--outdir", dist, ROOT)
    (wheel,) = dist.glob("*.whl")
    python("-m", "pip", "install", "--no-deps", "--no-index", "--target", site, wheel)
    return site


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("work")
    people(500).write_csv(folder / "people.csv")
    people(40, seed=1).drop("hired", "sex").write_parquet(folder / "fresh.parquet")
    picture_folder(folder, 200)
    return folder


@pytest.fixture(scope="module")
def ran(site, folder):
    environment = os.environ | {"PYTHONPATH": str(site)}
    python("-c", SCRIPT, json.dumps([OPTIONAL, COMMANDS]), cwd=folder, env=environment)
    return json.loads((folder / "ran.json").read_text())


def files(package):
    paths = (path for path in package.rglob("*") if "__pycache__" not in path.parts)
    return {path.relative_to(package).as_posix() for path in paths if path.is_file()}


def test_the_wheel_holds_the_whole_package_and_nothing_else(site):
    installed = files(site / "privatizer")
    assert {"py.typed", "report/templates/page.html", "datasets/adult.parquet"} <= installed
    assert installed == files(ROOT / "src/privatizer")
    assert {path.name for path in site.iterdir() if not path.suffix} == {"bin", "privatizer"}


def test_the_demo_runs_from_the_wheel(site, folder, ran):
    assert Path(ran["package"]).is_relative_to(site)
    assert ran["demo"]["code"] == 0, ran["demo"]["err"]
    evidence = json.loads(ran["demo"]["out"])
    assert evidence["verdict"] == "certified"
    assert evidence["keep"]["income"]["accuracy"] > 0.83
    assert "income" in (folder / "privatizer-demo/report.html").read_text(encoding="utf-8")


def test_fit_and_apply_need_no_extra(folder, ran):
    assert (folder / "model/evidence.json").is_file(), ran["fit"]["err"]
    assert ran["apply"]["code"] == 0, ran["apply"]["err"]
    assert pl.read_parquet(folder / "release.parquet").height == 40


@pytest.mark.parametrize(("command", "extra"), [("export", "onnx"), ("backbone", "pretrained")])
def test_a_missing_extra_gives_its_install_command(site, ran, command, extra):
    assert ran[command]["code"] == 2
    assert f"pip install '.[{extra}]'" in ran[command]["err"]
    (metadata,) = site.glob("*.dist-info/METADATA")
    assert f"Provides-Extra: {extra}" in metadata.read_text(encoding="utf-8")
