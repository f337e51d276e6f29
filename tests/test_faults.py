"""Interruptions, full disks, divergence, damaged models, limits, and several processes."""

import json
import os
import shutil
import struct
import subprocess
import sys
import zlib
from pathlib import Path

import numpy as np
import pytest
from samples import people, vectors

from privatizer import InputError, Privatizer, PrivatizerError, TrainingError
from privatizer.data import rows
from privatizer.training import checkpoints, loop

resource = pytest.importorskip("resource")


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("faults") / "model"
    Privatizer().fit(people(500), "hired", sensitive_features="sex").save(path)
    return path


def test_an_interrupted_fit_resumes_to_the_same_model(tmp_path, monkeypatch):
    def fit():
        model = Privatizer(epochs=6, checkpoints=tmp_path / "resume")
        return model.fit(people(800), "hired", sensitive_features="sex").stored_.weights

    def counted(self, stage, *rest):
        if stage.name == "Learning the attributes":
            epochs.append(stage)
            if len(epochs) == 4:
                raise KeyboardInterrupt
        epoch(self, stage, *rest)

    unbroken, epochs, epoch = fit(), [], loop.Trainer._epoch
    monkeypatch.setattr(checkpoints, "SECONDS_BETWEEN_SAVES", 0)
    monkeypatch.setattr(loop.Trainer, "_epoch", counted)
    with pytest.raises(KeyboardInterrupt):
        fit()
    assert fit() == unbroken
    assert len(epochs) == 7 and not (tmp_path / "resume").exists()


def test_a_diverged_run_stops_with_the_cause():
    x, kept, secret = vectors(300)
    with pytest.raises(TrainingError, match="diverged in epoch"):
        Privatizer("adv-ce", weight=1e300, epochs=3).fit(x, kept, sensitive_features=secret)


@pytest.mark.parametrize("suffix", [".csv", ".npy"])
def test_a_full_disk_leaves_nothing_behind(saved, tmp_path, suffix):
    model, table = Privatizer.load(saved, accept_leak=1), people(20_000).drop("sex")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1]))
    try:
        with pytest.raises(PrivatizerError, match="Could not write"):
            model.apply(table, tmp_path / f"release{suffix}")
        with pytest.raises(PrivatizerError, match="Could not write"):
            model.save(tmp_path / "copy")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list(tmp_path.iterdir())


def test_a_killed_release_does_not_look_finished(saved, tmp_path):
    people(100).write_csv(tmp_path / "in.csv")
    script = (
        "import os, sys; from privatizer import Privatizer; from privatizer.evidence import breach;"
        "breach.Watch.refuse_breach = lambda *_: os.kill(os.getpid(), 9);"
        "Privatizer.load(sys.argv[1], accept_leak=1).apply('in.csv', 'out.csv')"
    )
    assert subprocess.run([sys.executable, "-c", script, saved], cwd=tmp_path).returncode == -9
    assert [path.name for path in tmp_path.glob("[!.]*")] == ["in.csv"]


def flip_a_weight(model):
    weights = bytearray((model / "weights.safetensors").read_bytes())
    weights[-5] ^= 1
    (model / "weights.safetensors").write_bytes(weights)


def edit_manifest(model, old, new):
    (model / "model.json").write_text((model / "model.json").read_text().replace(old, new))


DAMAGE = {
    "weights": (flip_a_weight, "does not match the model's evidence"),
    "categories": (lambda m: edit_manifest(m, "clerk", "cleric"), "does not match"),
    "newer": (lambda m: edit_manifest(m, '"format": 1', '"format": 2'), "Upgrade"),
    "truncated": (lambda m: (m / "model.json").write_text('{"form'), "damaged"),
    "no evidence": (lambda m: (m / "evidence.json").unlink(), "damaged"),
    "empty evidence": (lambda m: (m / "evidence.json").write_text("{}"), "damaged"),
    "no model": (lambda m: (m / "model.json").unlink(), "not a model"),
}


@pytest.mark.parametrize("case", DAMAGE)
def test_a_damaged_model_is_refused(saved, tmp_path, case):
    damage, message = DAMAGE[case]
    damage(copy := Path(shutil.copytree(saved, tmp_path / "m")))
    with pytest.raises(InputError, match=message):
        Privatizer.load(copy)


def huge_image(folder):
    def chunk(kind, body):
        return (
            struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))
        )

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 60_000, 60_000, 8, 2, 0, 0, 0))
    (folder / "huge.png").write_bytes(b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", b""))
    (folder / "data.csv").write_text("path,y,s\n" + "huge.png,0,1\nhuge.png,1,0\n" * 10)


def huge_header(folder):
    (folder / "data.csv").write_text(
        "y,s," + ",".join(f"c{i}" for i in range(300_000)) + "\n" + "1," * 300_001 + "1\n"
    )


def many_classes(folder):
    (folder / "data.csv").write_text(
        "x,y,s\n" + "".join(f"{i % 7},{i % 2},p{i}\n" for i in range(200_000))
    )


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limit on the data segment")
@pytest.mark.parametrize("make", [huge_image, huge_header, many_classes])
def test_input_past_a_limit_is_refused_under_a_cap_on_memory_and_time(tmp_path, make):
    def capped():
        resource.setrlimit(resource.RLIMIT_DATA, (3 << 30, 3 << 30))
        resource.setrlimit(resource.RLIMIT_CPU, (60, 60))

    make(tmp_path)
    command = [
        sys.executable,
        "-m",
        "privatizer",
        "fit",
        "data.csv",
        "--keep",
        "y",
        "--hide",
        "s",
        "-o",
        "m",
    ]
    ran = subprocess.run(command, cwd=tmp_path, preexec_fn=capped, capture_output=True, text=True)
    assert ran.returncode == 2 and ran.stderr.startswith("error:"), ran.stderr
    assert "limit" in ran.stderr or "at most" in ran.stderr or "more than" in ran.stderr


def test_records_left_on_disk_give_the_same_model(tmp_path, monkeypatch):
    x, kept, secret = vectors(600)
    np.save(tmp_path / "x.npy", x)
    in_memory = Privatizer(accept_leak=1).fit(x, kept, sensitive_features=secret)
    monkeypatch.setattr(loop, "IN_MEMORY_BYTES", 0)
    monkeypatch.setattr(rows, "IN_MEMORY_BYTES", 0)
    monkeypatch.setattr("privatizer.data.sources.BATCH_BYTES", 2400)
    mapped = Privatizer(accept_leak=1).fit(tmp_path / "x.npy", kept, sensitive_features=secret)
    assert mapped.stored_.weights == in_memory.stored_.weights
    mapped.apply(tmp_path / "x.npy", tmp_path / "release.npy")
    assert np.array_equal(np.load(tmp_path / "release.npy"), in_memory.transform(x))
    assert isinstance(rows.allocate((2, 2), np.uint8), np.memmap)


def test_two_processes_train_one_model_with_global_class_statistics(tmp_path):
    launch = (
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        "--nproc-per-node=2",
    )
    worker = Path(__file__).with_name("distributed_worker.py")
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0"}
    subprocess.run(
        [sys.executable, *launch, worker, tmp_path], check=True, env=environment, timeout=240
    )
    first, second = (json.loads((tmp_path / f"rank{rank}.json").read_text()) for rank in (0, 1))
    assert first["counts"] == second["counts"] and sum(first["counts"]) == first["training"]
    assert first["weights"] == second["weights"]
    assert not set(first["rows"]) & set(second["rows"])
    assert len(first["rows"]) + len(second["rows"]) == first["training"]
    for method in ("adv-ppco", "code"):
        assert Privatizer.load(tmp_path / method).evidence_.keep["y"].accuracy > 0.9
    assert len(list(tmp_path.iterdir())) == 4
