"""The runner, the data sets' layouts, and PPCO's experiments in miniature."""

import json

import numpy as np
import polars as pl
import pytest
from matplotlib.text import Text
from PIL import Image
from pydantic import BaseModel
from samples import pictures, portraits

from privatizer.data.sources import Source
from privatizer.errors import InputError
from privatizer.papers import comparison, fairface, gaussian, reproduce, runner, utkface
from privatizer.papers.comparison import Contender, Protocol, Splits
from privatizer.report.tradeoff_plot import Point, Series, plot_tradeoff


class Value(BaseModel):
    value: int


def counted(calls, setting=0, stop_at=None):
    def run(number):
        def compute(workspace):
            if number == stop_at:
                raise KeyboardInterrupt
            calls.append(number)
            return [Value(value=number)]

        return compute

    runs = {f"run-{number}": run(number) for number in range(3)}
    return runner.Experiment(Value(value=setting), runs, lambda rows: rows.sum(), lambda _: {})


def test_an_interrupted_experiment_resumes_and_refuses_other_settings(tmp_path):
    calls, folder = [], tmp_path / "out"
    with pytest.raises(KeyboardInterrupt):
        runner.run("x", counted(calls, stop_at=2), folder)
    with pytest.raises(InputError, match=r"other settings \(value\)"):
        runner.run("x", counted(calls, setting=1), folder)
    assert runner.run("x", counted(calls), folder)["value"].to_list() == [3]
    assert calls == [0, 1, 2]
    assert pl.read_csv(folder / "results.csv")["value"].to_list() == [0, 1, 2]
    assert json.loads((folder / "settings.json").read_text()) == {"experiment": "x", "value": 0}


@pytest.mark.parametrize(
    ("arguments", "output", "message"),
    [
        (["figure-9"], "out", "no experiment 'figure-9'"),
        (["fairface"], "out", "needs --data"),
        (["gaussian", "--data", "."], "out", "Leave --data out"),
        (["gaussian"], ".", "already exists"),
        (["fairface", "--data", "."], "out", "fairface_label_train.csv"),
        (["utkface-balanced", "--data", "."], "out", "named like UTKFace's"),
    ],
)
def test_bad_input_writes_nothing(arguments, output, message, run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.new("RGB", (8, 8)).save("cat.jpg")
    ran = run("reproduce", *arguments, "-o", output)
    assert ran.code == 2 and message in ran.err
    assert [path.name for path in tmp_path.iterdir()] == ["cat.jpg"]


def write_noise(path, seed):
    path.parent.mkdir(exist_ok=True)
    pixels = np.random.default_rng(seed).integers(256, size=(32, 32, 3), dtype=np.uint8)
    Image.fromarray(pixels).save(path)


def test_utkface_is_read_by_its_names_and_split_without_copies(tmp_path):
    for i in range(40):
        write_noise(tmp_path / "UTKFace" / f"{i}_{i % 2}_{i % 5}_2017{i}.jpg.chip.jpg", i)
        write_noise(tmp_path / "crop_part1" / f"{i}_{i % 2}_{i % 5}_2018{i}.jpg", i)
    write_noise(tmp_path / "UTKFace" / "39_1_20170116174525125.jpg.chip.jpg", 99)
    faces = utkface.read(tmp_path)
    assert len(faces) == 40
    splits = utkface.split(faces, (5, 2, 2, 1, 1), adversary=2, test=1)

    def counts(labels):
        return [labels["race"].to_list().count(race) for race in utkface.RACES]

    assert counts(splits.train.labels) == [5, 2, 2, 1, 1]
    assert counts(splits.unseen.labels[splits.known]) == [2] * 5
    assert counts(splits.unseen.labels[splits.test]) == [1] * 5
    assert len(np.unique([*splits.train.records, *splits.unseen.records], axis=0)) == 26
    with pytest.raises(
        InputError, match="needs 9 distinct faces labelled 'White', and there are 8"
    ):
        utkface.split(faces, (6, 2, 2, 1, 1), adversary=2, test=1)


def test_both_of_fairfaces_layouts_give_the_same_splits(tmp_path):
    files = [*(f"train/{i}.jpg" for i in range(8)), *(f"val/{i}.jpg" for i in range(3))]
    for i, file in enumerate(files):
        write_noise(tmp_path / file, i)
    table = pl.DataFrame({"file": files, "gender": "Male", "race": list("abcdefghxyz")})
    table.rename({"file": "path"}).write_csv(tmp_path / "labels.csv")
    joined = fairface.split(*fairface.read(tmp_path), 16, 5, 3)
    (tmp_path / "labels.csv").unlink()
    table[:8].write_csv(tmp_path / "fairface_label_train.csv")
    table[8:].write_csv(tmp_path / "fairface_label_val.csv")
    splits = fairface.split(*fairface.read(tmp_path), 16, 5, 3)
    assert splits.sha256 == joined.sha256
    races = splits.unseen.labels["race"]
    assert races[splits.test].to_list() == list("xyz")
    assert sorted([*splits.train.labels["race"], *races[splits.known]]) == list("abcdefgh")


def test_a_comparison_trains_on_every_record_and_attacks_unseen_ones(tmp_path, monkeypatch):
    x, kept, secret = pictures(260)
    source = Source(x, pl.DataFrame({"gender": kept, "race": secret}))
    splits = Splits("gender", "race", source.take(slice(100)), source.take(slice(100, None)), 80)
    trained, train = [], comparison.fitting.train

    def watched(prepared, task):
        trained.append(sorted(task.train.x.index))
        return train(prepared, task)

    monkeypatch.setattr(comparison.fitting, "train", watched)
    contenders = [
        Contender.of("dnn", epochs=30, image_size=16),
        Contender.of("disco", weight=2, epochs=1, width=4, image_size=16),
    ]
    protocol = Protocol.of(splits, False, 2, contenders)
    experiment = runner.Experiment(
        protocol, comparison.runs(splits, protocol), comparison.summarise, lambda _: {}
    )
    summary = runner.run("small", experiment, tmp_path / "out")
    assert trained == [list(range(100))] * 4
    dnn, disco = summary.to_dicts()
    assert dnn["repeats"] == 2 and dnn["accuracy"] > 0.9 and dnn["attack"] > 0.9
    assert dnn["alongside"] is None and 0.3 < disco["alongside"] < 0.7
    assert (tmp_path / "out" / "runs" / "disco-2" / "reconstructions.png").is_file()
    assert [one.label for one in comparison.series(summary, "alongside")] == ["disco"]


def test_trained_linear_ppco_lies_on_the_theoretical_curve(tmp_path):
    splits = gaussian.draw(10_000, 2000, 10_000)
    shared = dict(Protocol.of(splits, False, 1, []))
    protocol = gaussian.LinearProtocol(**shared, weights=(0.1,), epochs=30, batch_size=256)
    (found,) = gaussian.linear_run(splits, protocol, 0.1, 0, runner.Workspace(tmp_path, None))
    assert found.distance < 0.02
    assert found.accuracy > 0.85
    assert 35 < found.angle < 44  # the task alone is best served at 45°


def test_the_plot_shows_names_as_they_are(tmp_path):
    name = r"$\broken$"
    series = [Series(name, [Point(0.6, 0.8, 0.01, 0.02, name), Point(0.5, 0.7)])]
    figure = plot_tradeoff(series, hidden=name, kept=name, guess=0.5, max_leak=0.05, title=name)
    figure.savefig(tmp_path / "plot.png")
    assert sum(name in text.get_text() for text in figure.findobj(Text)) == 5
    assert [[0.6, 0.8], [0.5, 0.7]] in [line.get_xydata().tolist() for line in figure.axes[0].lines]


@pytest.mark.parametrize(("name", "budgets"), [("emotion", 3), ("consent", 2)])
def test_a_filter_experiment_gives_a_row_for_each_budget(name, budgets, tmp_path, monkeypatch):
    who = np.tile(np.arange(24), 10)
    paths = [f"{i}.png" for i in range(len(who))]
    for path, photo in zip(paths, portraits(who, 16), strict=True):
        Image.fromarray(photo).save(tmp_path / path)
    labels = {"subject": np.char.mod("p%d", who), "gender": who % 2, "smile": who % 3 == 0}
    for table in ("smile.csv", "identity.csv"):
        pl.DataFrame({"path": paths, **labels}).write_csv(tmp_path / table)
    monkeypatch.setattr("privatizer.methods.estimation.FEWEST_STEPS", 1)
    monkeypatch.setattr("privatizer.methods.filter.MOST_ROUNDS", 1)
    monkeypatch.setattr("privatizer.methods.filter.MOST_EPOCHS", 1)
    summary = reproduce(name, tmp_path / "out", tmp_path)
    assert summary.height == budgets + 2 and summary["k"][[0, -1]].to_list() == ["inf", "guessing"]
    assert ("others_top5" in summary.columns) == (name == "consent")
    assert len(np.load(tmp_path / "out/release.npy")) == len(
        pl.read_csv(tmp_path / "out/labels.csv")
    )
    assert Image.open(tmp_path / "out/bounds.png").width > 300
