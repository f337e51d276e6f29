"""The examples run, and do what they say."""

import json
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest
from samples import people

from privatizer import Privatizer
from privatizer.evidence.certificate import Counts
from privatizer.evidence.verdict import rounded_up

ROOT = Path(__file__).parents[1]
EXAMPLES = ROOT / "examples"
JOB = "<script>alert(1)</script>"


def run_example(name, *arguments):
    """Runs it in this process, and returns its variables."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "argv", [name, *map(str, arguments)])
        return runpy.run_path(str(EXAMPLES / name), run_name="__main__")


@pytest.fixture(scope="module")
def hiring():
    table = people(3000).rename({"job": JOB})
    return Privatizer(max_leak=0.1, epochs=6).fit(table, "hired", sensitive_features="sex")


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    pytest.importorskip("onnxscript")
    folder = tmp_path_factory.mktemp("photos")
    return run_example("photo_folder.py", folder)["privatizer"], folder


@pytest.fixture
def deployment():
    """The benchmark's helpers, which serve the page and open it in Chromium."""
    pytest.importorskip("playwright")
    pytest.importorskip("onnxscript")
    if not shutil.which("chromium"):
        pytest.skip("chromium is not on the PATH")
    if not (EXAMPLES / "browser" / "node_modules").is_dir():
        pytest.skip("onnxruntime-web is missing: run `npm ci --prefix examples/browser`")
    return runpy.run_path(str(ROOT / "benchmarks" / "deployment.py"))


def test_table():
    found = run_example("table.py")
    assert found["privatizer"].evidence_.verdict == "certified" and found["accuracy"] > 0.83


def test_own_model(tmp_path):
    found = run_example("own_model.py", tmp_path / "model")
    evidence = found["loaded"].evidence_
    assert evidence.verdict == "certified" and evidence.hide["handedness"].raw.value > 0.9
    assert found["accuracy"] > 0.9


def test_photo_folder(photos):
    evidence = photos[0].evidence_
    assert evidence.verdict == "certified" and evidence.hide["backdrop"].raw.value > 0.9
    assert evidence.keep["shape"].accuracy > 0.9
    assert (photos[1] / "photos.onnx").stat().st_size < 2e6


def test_pytorch_the_runtime_and_the_browser_agree_on_photos(deployment, photos):
    privatizer, folder = photos
    files = sorted((folder / "pictures").glob("*.png"))[:60]
    found = deployment["measure"](privatizer, folder / "photos.onnx", files)
    assert found.codes > 1 and found.same_in_runtime == found.same_in_browser == 60


def test_the_page_sends_the_release_and_nothing_else(deployment, hiring, tmp_path):
    path, requests = hiring.export(tmp_path / "hiring.onnx")[0], []
    records = pl.DataFrame(
        {"age": [37, None], "score": [71.25, 28.5], "height": [181.75, 160], JOB: ["clerk", None]}
    )
    releases = hiring.transform(records)
    assert releases[0].tolist() != releases[1].tolist()
    with deployment["example_page"](path) as (page, address):
        page.on("request", lambda request: requests.append(request))
        page.goto(address)
        page.wait_for_selector("button:enabled")
        assert "Verdict: certified" in page.inner_text("#verdict")
        assert all(r.method == "GET" and r.url.startswith(address) for r in requests)
        for record, release in zip(
            records.cast(str).fill_null("").to_dicts(), releases, strict=True
        ):
            requests.clear()
            page.get_by_label(JOB).select_option(record.pop(JOB))
            for name, value in record.items():
                page.get_by_label(name).fill(value)
            page.click("button")
            served = hiring.serve(release[None])["hired=yes"][0]
            page.get_by_text(f"hired yes: {served:.1%}").wait_for()
            (request,) = requests
            assert (request.method, request.url) == ("POST", f"{address}predict")
            assert json.loads(request.post_data) == {"release": release.tolist()}
            assert page.inner_text("#request") == request.post_data
            own = [name for name in request.all_headers() if not re.match("sec-|accept", name)]
            assert set(own) <= {
                "connection", "content-length", "content-type", "host", "origin", "user-agent",
            }  # fmt: skip
        for wrong in ({"release": release.tolist(), "age": [37]}, {"release": [1]}, "nonsense"):
            assert page.request.post(f"{address}predict", data=wrong).status == 400
        assert page.request.get(f"{address}serve.py").status == 404


def test_ray_releases_every_shard_and_their_counts_add_up(hiring, tmp_path):
    pytest.importorskip("ray.data")
    fresh = people(4500, seed=1).rename({"job": JOB})
    hiring.save(tmp_path / "model")
    (tmp_path / "shards").mkdir()
    for i, shard in enumerate(fresh.iter_slices(1500)):
        shard.write_parquet(tmp_path / "shards" / f"{i}.parquet")
    command = [sys.executable, EXAMPLES / "ray_release.py", "model", "shards", "out", "--rows=1500"]
    printed = subprocess.check_output(command, cwd=tmp_path, text=True, timeout=300)
    released, model = pl.read_parquet(tmp_path / "out"), hiring.model_
    assert released.columns == model.columns
    assert (released.to_numpy() == hiring.transform(fresh)).all()
    codes, classes = (
        model.run(model.manifest.encode(fresh)),
        model.blueprint.hidden[0].indices(fresh),
    )
    whole = Counts.of(codes, classes, (2, len(model.table)))
    assert f"sex: 3 shards count {whole.table.astype(int).tolist()}," in printed
    assert f"exceeds {rounded_up(whole.bound()):.1%}" in printed
