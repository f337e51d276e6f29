import subprocess
import sys

import numpy as np
import polars as pl
import pytest
import torch
from torch import nn

from privatizer import InputError, Privatizer, fitting
from privatizer.data.inputs import ArraySpec, ImageSpec
from privatizer.data.sources import open_source
from privatizer.methods.filter_game import Budget
from privatizer.methods.readings import reading
from privatizer.methods.service import open_service
from privatizer.networks.filters import Classifier, filter_for
from privatizer.theory import contingency_table, mutual_information
from privatizer.training.loop import Trainer


def vectors(count, seed=0, untied=0.15):
    """The first number shows the kept label, and the second a hidden one that is tied to it."""
    rng = np.random.default_rng(seed)
    kept = rng.integers(2, size=count)
    hidden = kept ^ (rng.random(count) < untied)
    x = np.column_stack([3 * kept, 3 * hidden, 0 * kept]) + rng.normal(size=(count, 3))
    return x.astype(np.float32), kept, hidden


def table(count, seed=0):
    x, kept, hidden = vectors(count, seed, untied=0.3)
    return pl.DataFrame({
        "score": x[:, 0],
        "hours": (10 * x[:, 2] + 40).round().astype(int),
        "role": np.where(x[:, 1] > 1.5, "nurse", "clerk"),
        "paid": np.where(kept, "yes", "no"),
        "sex": np.where(hidden, "f", "m"),
    })  # fmt: skip


def task_for(data, kept, hidden, **parameters):
    estimator = Privatizer("filter", **parameters)
    prepared = estimator.prepare(open_source(data), kept, hidden, None)
    return prepared, fitting.make_task(prepared, Trainer(), estimator.service)


def service_for(data, kept, hidden, service):
    task = task_for(data, kept, hidden, service=service)[1]
    filter = filter_for(task.blueprint.inputs, None, task.blueprint.kept_sizes)
    task.adapt(filter)
    return open_service(task, filter), task


def linear(weights, bias):
    module = nn.Linear(len(weights), 2)
    module.weight.data = torch.tensor([[0.0] * len(weights), weights])
    module.bias.data = torch.tensor([0.0, bias])
    return module


def score_graph(path):
    """A service in ONNX that reads the column `score`, and gives probabilities."""
    onnx = pytest.importorskip("onnx")
    text = """<ir_version: 8, opset_import: ["" : 17]>
    service (float[n, 1] score, string[n, 1] role) => (float[n, 2] chances)
    <float[1, 2] w = {0, 3}, float[2] b = {0, -4.5}>
    { logits = Gemm(score, w, b)  chances = Softmax(logits) }"""
    onnx.save(onnx.parser.parse_model(text), path)
    return path


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("filter")
    service = score_graph(folder / "service.onnx")
    model = Privatizer("filter", nats=0.1, epochs=40, width=32, service=service, accept_leak=0.5)
    model.fit(table(3000), "paid", sensitive_features="sex").save(folder / "model")
    return model, folder


def test_a_table_meets_its_budget_and_suits_an_unchanged_service(fitted):
    model, fresh = fitted[0], table(6000, seed=1)
    release, figures = model.transform(fresh.drop("paid", "sex")), model.evidence_.figures

    def leak(frame):
        shown = (frame["role"] == "nurse").to_numpy() + 2 * (frame["score"] > 1.5).to_numpy()
        return mutual_information(contingency_table(shown, fresh["sex"].to_numpy()))

    assert leak(fresh) > 0.4
    assert leak(release) < 0.15
    assert 0.02 < figures["sex: I(S;Y) on held-out records, nats"] < 0.15  # ± 0.017 on 750 rows
    accuracy = ((release["score"] > 1.5) == (fresh["paid"] == "yes")).mean()
    assert accuracy > 0.8
    assert figures["paid: accuracy of the fixed classifier"] == pytest.approx(accuracy, abs=0.06)
    assert figures["paid: accuracy of the retrained classifier"] > 0.8
    assert list(model.evidence_.hide["sex"].repeated) == [4, 16]


def test_one_seed_gives_one_audit_although_the_release_is_noisy():
    x, kept, hidden = vectors(400)
    first, second = (
        Privatizer("filter", epochs=1, width=8).fit(x, kept, sensitive_features=hidden).evidence_
        for _ in range(2)
    )
    assert first.hide == second.hide and first.keep == second.keep


def test_a_table_keeps_its_columns_types_and_ranges(fitted):
    known, fresh = table(3000), table(500, seed=1).drop("paid", "sex")
    release = fitted[0].transform(fresh.with_columns(role=pl.col("role").shift(400), hours=10_000))
    assert release.columns == ["score", "hours", "role"]
    assert release["hours"].dtype == pl.Int64
    assert set(release["role"]) <= {"clerk", "nurse"}
    assert known["hours"].min() < release["hours"].min() <= release["hours"].max()
    assert release["hours"].max() < known["hours"].max()


def test_noise_differs_between_calls_and_between_processes(fitted):
    code = (
        "import sys, torch; from privatizer import Privatizer; torch.manual_seed(0); "
        "model = Privatizer.load(sys.argv[1]).model_; print(model.run(model.blank(50)).tolist())"
    )
    model, releases = fitted[0].model_, []
    for _ in range(2):
        torch.manual_seed(0)
        releases.append(str(model.run(model.blank(50)).tolist()))
    command = [sys.executable, "-c", code, fitted[1] / "model"]
    releases.append(subprocess.check_output(command, text=True).strip())
    assert len(set(releases)) == 3


def test_the_leak_falls_with_k_and_a_module_is_neither_changed_nor_stored():
    service = linear([3.0, 0.0, 0.0], -4.5)
    prepared, task = task_for(*vectors(2500), epochs=30, width=32, service=service)
    x, kept, hidden = vectors(5000, seed=1)
    separations = []
    for nats in (0.15, 0.02):
        settings = task.settings.model_copy(update={"nats": nats})
        task.blueprint = task.blueprint.model_copy(update={"settings": settings})
        trained = fitting.train(prepared, task)
        release = trained.model.run(x)
        separations.append(max(abs(np.corrcoef(column, hidden)[0, 1]) for column in release.T))
        assert np.mean((release[:, 0] > 1.5) == kept) > 0.5 + nats
    assert separations[1] < 0.3 < separations[0] < abs(np.corrcoef(x[:, 1], hidden)[0, 1])
    assert service.weight.requires_grad and service.weight[1, 0] == 3
    assert b"module" not in trained.stored.weights


@pytest.mark.parametrize("shape", [(12, 20, 3), (5,), (3, 21), (2, 3), (2, 9, 13), (9, 13, 2)])
def test_a_filter_keeps_the_shape_and_an_erased_record_leaves_no_trace(shape):
    torch.manual_seed(0)
    image = shape == (12, 20, 3)
    spec = ImageSpec(size=shape[:2]) if image else ArraySpec(shape=shape)
    filter = filter_for(spec, 4, [2]).eval()
    x = torch.randint(256, (6, *shape), dtype=torch.uint8) if image else torch.randn(6, *shape)
    noise = torch.randn(6, *filter.noise_shape)
    release = filter(x, noise)
    assert (release.shape, release.dtype) == (x.shape, x.dtype)
    assert np.corrcoef(release.detach().flatten(), x.flatten())[0, 1] > 0.9
    assert Classifier(filter.features, 7)(release).shape == (6, 7)
    filter.erased.fill_(1)
    assert torch.equal(filter(x, noise), filter(x.flip(0), noise))


def test_the_exported_filter_takes_its_noise_as_an_input(fitted, tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    graph = fitted[0].export(tmp_path / "filter.onnx")[0]
    shapes = {port.name: port.shape for port in runtime.InferenceSession(graph).get_inputs()}
    assert tuple(shapes["noise"][1:]) == fitted[0].model_.networks.encoder.noise_shape


def test_a_module_gets_a_table_in_its_own_units_with_indicators():
    service, task = service_for(table(400), "paid", "sex", linear([3.0, 0.01, 0.0, 1.0], -5))
    rows = task.blueprint.inputs.decode(task.train.x[:])
    logit = 3 * rows["score"] + 0.01 * rows["hours"] + (rows["role"] == "nurse") - 5
    found = service.read(torch.tensor(task.train.x[:]))[:, 1]
    assert found.numpy() == pytest.approx(1 / (1 + np.exp(-logit.to_numpy())), abs=1e-4)


@pytest.mark.parametrize(
    ("service", "message"),
    [
        (nn.Linear(4, 2), "It receives float32, records × 3"),
        (nn.Linear(3, 5), "must return records × 2"),
        (linear([-3.0, 0.0, 0.0], 4.5), "classes must be in order"),
        ("missing.onnx", "Cannot open the service"),
        (len, "must be a PyTorch module"),
    ],
)
def test_a_service_that_does_not_fit_is_refused(service, message):
    if isinstance(service, str):
        pytest.importorskip("onnxruntime")
    with pytest.raises(InputError, match=message):
        service_for(*vectors(300), service)


def test_information_of_an_overconfident_classifier_is_that_of_its_channel():
    rng = np.random.default_rng(0)
    classes = rng.integers(2, size=40_000)
    said = np.where(np.eye(2)[classes ^ (rng.random(40_000) < 0.2)], 0.999, 0.001)
    found = reading(said[None], np.log([0.5, 0.5]), classes, np.ones(40_000))
    exact = mutual_information([[4, 1], [1, 4]])
    assert found.information(found.calibration()).value == pytest.approx(exact, abs=0.01)
    assert found.information(np.ones(1)).value == 0
    assert found.accuracy(0, top=1) == pytest.approx(0.8, abs=0.01)


def test_the_penalty_is_the_squared_excess_and_skips_unknown_classes():
    logits = torch.tensor([[0.8, 0.2], [0.2, 0.8], [0.999, 0.001]]).log()
    given = logits, torch.tensor([0, 1, -1]), torch.ones(3)
    excess = mutual_information([[4, 1], [1, 4]]) - 0.05
    assert Budget(np.log([0.5, 0.5]), 0.05)(*given) == pytest.approx(excess**2, rel=1e-4)
    assert Budget(np.log([0.5, 0.5]), 0.2)(*given) == 0


def test_a_round_that_never_reached_its_target_does_not_push_the_next_past_k():
    logits, classes = torch.tensor([[30.0, 0], [0, 30]]), torch.arange(2)
    far, near = (Budget(np.log([0.5, 0.5]), nats, stride=0.03) for nats in (0.1, 0.68))
    for budget, nats in ((far, 0.1), (near, 0.68)):
        for _ in range(100):
            budget(logits, classes, torch.ones(2))
        budget.correct(np.log(2) - nats)
    assert far.target.item() == pytest.approx(0.1 - 0.03, abs=1e-3)
    assert near.target.item() == pytest.approx(0.68 - (np.log(2) - 0.68), abs=1e-3)


def test_an_adversary_that_is_sure_still_gives_a_gradient_and_a_far_budget_a_bounded_one():
    logits = torch.tensor([[30.0, 0], [0, 30]], requires_grad=True)
    penalty = Budget(np.log([0.5, 0.5]), 0.05, stride=0.03)(logits, torch.arange(2), torch.ones(2))
    penalty.backward()
    assert penalty.item() == pytest.approx(0.03**2, rel=1e-3)
    assert (logits.grad.diagonal() > 1e-3).all()
