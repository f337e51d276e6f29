"""Exported files take raw inputs and give what the library gives."""

import datetime
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import torch
from samples import crowds, people, pictures, vectors
from torch import nn

from privatizer import InputError, Privatizer, PrivatizerError, fitting
from privatizer.data.columns import Column, TableSpec
from privatizer.data.images import resize_pixels
from privatizer.data.inputs import ImageSpec
from privatizer.methods import METHODS

onnxruntime = pytest.importorskip("onnxruntime")

import onnx  # noqa: E402

from privatizer.model.export import check, records, sides  # noqa: E402
from privatizer.model.export.graph import Graph, Port  # noqa: E402


def execute(file, feed):
    session = onnxruntime.InferenceSession(file)
    return dict(zip((o.name for o in session.get_outputs()), session.run(None, feed), strict=True))


def listing(folder):
    return sorted(path.name for path in folder.iterdir())


def metadata(path):
    return {entry.key: entry.value for entry in onnx.load(path).metadata_props}


def preprocessing(spec, element, shape):
    graph = Graph()
    graph.output(records.read(graph, spec), Port(name="x", kind="array", type=element, shape=shape))
    return onnxruntime.InferenceSession(graph.serialise({}))


def staff(count, seed=0):
    """A table with a date, a gap, and names that clash with the graph's own."""
    table = people(count, seed).rename({"score": "release.age", "height": "1/0.0"})
    joined = pl.Series("joined", np.random.default_rng(seed).integers(18e3, 19e3, count))
    return table.with_columns(joined.cast(pl.Date), age=table["age"].scatter(3, None))


def as_feed(table):
    return {
        c.name: c.to_numpy() if c.dtype == pl.String else c.to_physical().cast(float).to_numpy()
        for c in table.drop("sex", "hired")
    }


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    model = Privatizer(max_leak=0.15, same_space=True, epochs=6)
    model.fit(staff(2000), "hired", sensitive_features="sex")
    return model, *model.export(tmp_path_factory.mktemp("export") / "staff.onnx")


@pytest.mark.parametrize("method", METHODS)
def test_every_method_exports(method, exported, tmp_path, monkeypatch):
    # The audit is slow and plays no part in the graph, so another model's evidence stands in.
    monkeypatch.setattr(fitting, "gather_evidence", lambda *_: exported[0].evidence_)
    make = pictures if METHODS[method].images_only or method == "code" else vectors
    x, kept, secret = make(100 if make is vectors else 40)
    options = {"image_size": 16} if make is pictures else {}
    options |= {"epochs": 1} if "epochs" in METHODS[method].options else {}
    model = Privatizer(method, accept_leak=1, **options)
    model.fit(x, kept, sensitive_features=secret)
    privatizer, service = model.export(tmp_path / "m.onnx")
    fresh = pictures(20, 45, seed=1)[0] if make is pictures else vectors(20, seed=1)[0]
    feed = {"pixels" if make is pictures else "records": fresh}
    inputs = [torch.tensor(model.model_.manifest.encode(fresh))]
    if shape := json.loads(metadata(privatizer).get("noise_shape", "null")):
        inputs.append(torch.randn(20, *shape, generator=torch.Generator().manual_seed(0)))
        feed["noise"] = inputs[1].numpy()
    expected = model.model_.release(model.model_.networks.encoder(*inputs).numpy())
    sent = execute(privatizer, feed)
    assert list(sent) == ["release"]
    np.testing.assert_allclose(sent["release"], expected, atol=1e-3)
    served = model.serve(sent["release"]).select("y=0", "y=1").to_numpy()
    np.testing.assert_allclose(execute(service, sent)["y"], served, atol=1e-4)
    for path in (privatizer, service):
        proto = onnx.load(path)
        onnx.checker.check_model(proto, full_check=True)
        assert proto.ir_version <= 9
        assert not [node for node in proto.graph.node if node.op_type.startswith("Random")]


def test_a_dithered_code_is_the_same_on_the_device(tmp_path):
    x, kept, secret = crowds(4000)
    model = Privatizer(max_leak=0.1, accept_leak=1).fit(x, kept, sensitive_features=secret)
    assert model.model_.networks.encoder.waves.numel()
    fresh = crowds(10_000, seed=1)[0]
    sent = execute(model.export(tmp_path / "m.onnx")[0], {"records": fresh})["release"]
    assert (sent == model.transform(fresh)).all(1).mean() > 0.998


def test_consent_is_the_same_on_the_device(tmp_path):
    model = Privatizer.load(Path(__file__).parent / "fixtures/format-1/code-consent", accept_leak=1)
    fresh = vectors(2000, seed=1)[0]
    sent = execute(model.export(tmp_path / "m.onnx")[0], {"records": fresh})["release"]
    assert (sent == model.transform(fresh)).all(1).mean() > 0.998


def test_a_same_space_table_comes_out_as_named_columns(exported):
    model, privatizer, service = exported
    fresh = staff(400, seed=1)
    sent, expected = execute(privatizer, as_feed(fresh)), model.transform(fresh.drop("sex"))
    names = {port["column"]: port["name"] for port in json.loads(metadata(privatizer)["outputs"])}
    assert list(names) == expected.columns and expected.n_unique() > 1
    assert names["age"] == "release_.age"
    for column in expected:
        assert sent[names[column.name]].tolist() == column.to_physical().to_list()
    served = model.serve(expected).select("hired=no", "hired=yes").to_numpy()
    np.testing.assert_allclose(execute(service, sent)["hired"], served, atol=1e-6)


def test_the_metadata_holds_the_verdict_and_the_file_no_trace_of_this_machine(exported):
    model, privatizer, service = exported
    for path in (privatizer, service):
        found, content = metadata(path), path.read_bytes()
        assert (found["verdict"], found["max_leak"], found["accepted_leak"]) == (
            "certified", "0.15", "0.15",
        )  # fmt: skip
        assert (
            json.loads(found["hide"])["sex"]["certified"] == model.evidence_.hide["sex"].certified
        )
        for trace in (".py", "torch", "female", sys.prefix, str(Path.cwd()), str(path.parent)):
            assert trace.encode() not in content
    assert json.loads(metadata(service)["outputs"])[0]["classes"] == ["no", "yes"]
    assert service.stat().st_size < privatizer.stat().st_size / 5  # no estimator of the secret


def test_an_export_runs_without_pytorch(exported):
    model, privatizer, _ = exported
    fresh = staff(5, seed=2)
    script = """
import json, sys
sys.modules["torch"] = sys.modules["privatizer"] = None
import numpy, onnxruntime
feed = {name: numpy.array(values) for name, values in json.loads(sys.argv[2]).items()}
print(onnxruntime.InferenceSession(sys.argv[1]).run(["release_.joined"], feed)[0].tolist())
"""
    feed = json.dumps({name: values.tolist() for name, values in as_feed(fresh).items()})
    printed = subprocess.check_output([sys.executable, "-c", script, privatizer, feed])
    assert json.loads(printed) == model.transform(fresh)["joined"].to_physical().to_list()


def test_cells_are_encoded_as_the_library_does():
    spec = TableSpec(
        columns=[
            Column(name="job", kind="category", categories=["Self-emp", "McJob", "7"]),
            Column(name="flag", kind="category", categories=["false", "true"]),
            Column(name="pay", kind="number", center=1e9, scale=3),
            Column(name="day", kind="date", center=19000, scale=100),
        ]
    )
    cells = {
        "job": ["McJob", "SELF-EMP", " self-emp", "7.0", "", "?", "N/A", "pilot"],
        "flag": ["True", "FALSE", "1", "0", "NaN", "null", "yes", "true "],
        "pay": [1e9 + 1, np.nan, np.inf, -np.inf, 1e300, -1e300, 0, 1e9],
    }
    days = [datetime.date(2022, 1, 8), None] * 4
    feed = {name: np.array(values) for name, values in cells.items()}
    found = preprocessing(spec, "float", ["N", 4]).run(None, feed | {"day": [19000, np.nan] * 4})[0]
    np.testing.assert_array_equal(found, spec.encode(pl.DataFrame(cells | {"day": days})))
    assert found[:, 0].tolist() == [3, 2, 2, 4, 1, 1, 1, 0]


@pytest.mark.parametrize("size", [(32, 32), (24, 33)])
def test_images_are_resized_bit_for_bit_as_pillow_does(size):
    rng, session = (
        np.random.default_rng(0),
        preprocessing(ImageSpec(size=size), "uint8", list("NHWC")),
    )
    shapes = [size, (1, 1), (1500, 2000), (4001, 9), *((n, 150 - n) for n in range(1, 150))]
    for shape in shapes:
        x = rng.integers(256, size=(2, *shape, 3), dtype=np.uint8)
        x[1, : shape[0] // 2] = 255
        np.testing.assert_array_equal(session.run(None, {"pixels": x})[0], resize_pixels(x, size))


def test_made_up_records_reach_several_codes(exported):
    model = exported[0].model_
    made_up = check.made_up(model, np.random.default_rng(0))
    assert len(np.unique(model.run(model.manifest.encode(made_up)))) == len(model.table) > 1


@pytest.mark.parametrize("side", ["release", "codes' scores", "service"])
def test_a_mismatch_writes_nothing(side, exported, tmp_path, monkeypatch):
    """The files are those of the model before one of its tensors was changed."""
    model, *paths = exported
    model.save(tmp_path / "model")
    changed = Privatizer.load(tmp_path / "model")
    networks = changed.model_.networks
    if side == "service":
        networks.service.logits.neg_()
    else:  # raising every code's score alike changes no release
        networks.encoder.bias[: 1 if side == "release" else None] += 100
    monkeypatch.setattr(sides, "build", lambda *_: [path.read_bytes() for path in paths])
    with pytest.raises(PrivatizerError, match=f"disagree on the {side} for"):
        changed.export(tmp_path / "m.onnx")
    assert listing(tmp_path) == ["model"]


def test_both_files_are_written_or_neither(exported, tmp_path, monkeypatch):
    model, *paths = exported
    with pytest.raises(InputError, match=r"name a \.onnx file"):
        model.export(tmp_path / "m.csv")

    def taken_meanwhile(*_):
        (tmp_path / "m.service.onnx").write_text("theirs")
        return [path.read_bytes() for path in paths]

    monkeypatch.setattr(sides, "build", taken_meanwhile)
    with pytest.raises(InputError, match="already exists"):
        model.export(tmp_path / "m.onnx")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["theirs"]


def test_the_command_refuses_a_model_that_did_not_pass_until_its_leak_is_accepted(run, tmp_path):
    x, _, secret = vectors(150)
    x[:, 1] = x[:, 0]  # nothing to read, and too few records to prove it
    Privatizer(retain=1, epochs=1).fit(x, sensitive_features=secret).save(tmp_path / "model")
    command = "export", tmp_path / "model", "-o", tmp_path / "m.onnx"
    for accepted in ([], ["--accept-leak", 0.01]):
        refused = run(*command, *accepted)
        assert refused.code == 3 and "Refused" in refused.err
    assert run(*command, "--accept-leak", 0.5).out == f"Wrote {tmp_path / 'm.onnx'}\n"
    assert listing(tmp_path) == ["m.onnx", "model"]  # nothing kept, so no service
    found = metadata(tmp_path / "m.onnx")
    assert (found["verdict"], found["accepted_leak"]) == ("inconclusive", "0.5")


class Branching(nn.Module):
    def forward(self, x):
        return x if x.sum() > 0 else x + 0


def test_a_module_that_cannot_be_traced_is_explained(tmp_path):
    x, kept, secret = vectors(100)
    model = Privatizer(backbone=Branching(), epochs=1, accept_leak=1)
    with pytest.raises(PrivatizerError, match="cannot export this network"):
        model.fit(x, kept, sensitive_features=secret).export(tmp_path / "m.onnx")
    assert not listing(tmp_path)


@pytest.fixture
def transformers(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return pytest.importorskip("transformers")


def test_a_pretrained_image_backbone_goes_into_the_graph(transformers, tmp_path):
    config = transformers.Dinov2Config(hidden_size=24, num_hidden_layers=1, num_attention_heads=2)
    transformers.Dinov2Model(config).save_pretrained(tmp_path / "net")
    (tmp_path / "net/preprocessor_config.json").write_text("{}")
    x, kept, secret = pictures(100, side=28)
    model = Privatizer("dnn", backbone=tmp_path / "net", epochs=1, accept_leak=1)
    path = model.fit(x, kept, sensitive_features=secret).export(tmp_path / "m.onnx")[0]
    fresh = pictures(5, side=40)[0]
    sent = execute(path, {"pixels": fresh})
    np.testing.assert_allclose(sent["release"], model.transform(fresh), atol=1e-3)


def test_a_pretrained_text_backbone_takes_tokens(transformers, tmp_path):
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "good", "bad", "she", "he", "the"]
    tokenizer = transformers.BertTokenizer(vocab={word: i for i, word in enumerate(words)})
    config = transformers.BertConfig(
        vocab_size=11, hidden_size=16, num_hidden_layers=1, num_attention_heads=2
    )
    for part in (tokenizer, transformers.BertModel(config)):
        part.save_pretrained(tmp_path / "net")
    rng = np.random.default_rng(0)
    texts = [" ".join(rng.choice(words[5:], n)) for n in rng.integers(6, 30, 100)]
    table = people(100).select("age", "sex", "hired", letter=pl.Series(texts))
    model = Privatizer("dnn", backbone=tmp_path / "net", epochs=1, accept_leak=1)
    path = model.fit(table, "hired", sensitive_features="sex").export(tmp_path / "m.onnx")[0]
    tokens = tokenizer(texts[:5], padding=True, return_tensors="np")
    feed = {"letter.ids": tokens["input_ids"], "letter.mask": tokens["attention_mask"]}
    sent = execute(path, feed | {"age": table["age"][:5].cast(float).to_numpy()})
    np.testing.assert_allclose(sent["release"], model.transform(table[:5]), atol=1e-3)
    assert metadata(path)["tokenizer"] == "net" and str(tmp_path).encode() not in path.read_bytes()
