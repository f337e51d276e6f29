"""DeepObfuscator and DISCO have their real parts, and none of the public code's faults."""

import json

import numpy as np
import polars as pl
import pytest
import torch
from samples import people, picture_folder, pictures, vectors
from torch import nn
from torch.nn import functional

from privatizer import Privatizer, fitting
from privatizer.data.roles import Roles
from privatizer.data.sources import Source
from privatizer.errors import InputError
from privatizer.methods import METHODS
from privatizer.methods.disco import ALONGSIDE
from privatizer.methods.penalties import Adversary, ClassOverlap
from privatizer.networks import resnet
from privatizer.networks.decoder import Decoder
from privatizer.networks.pruning import Pruner, Tiling
from privatizer.preparation import prepare
from privatizer.settings import Settings
from privatizer.training.loop import Trainer
from privatizer.training.stages import Batch

SPLIT = ["deepobfuscator", "deepobfuscator-ppco", "disco", "disco-ppco"]


class Recorder(Trainer):
    """Keeps the stages in place of running them."""

    def __init__(self):
        super().__init__()
        self.stages = []

    def run(self, stage, examples):
        self.stages.append(stage)
        nn.ModuleList(stage.modules).to(self.device)


def planned(method, **settings):
    """The method's untrained networks, its stages, and a batch."""
    x, kept, secret = pictures(40)
    settings = Settings(method=method, image_size=16, **{"width": 4, "epochs": 8, **settings})
    source = Source(x, pl.DataFrame({"kept": kept, "secret": secret}))
    prepared = prepare(source, Roles(keep=["kept"], hide=["secret"]), settings)
    task = fitting.make_task(prepared, Recorder())
    torch.manual_seed(0)
    networks = METHODS[method].build(task.blueprint, None)
    METHODS[method].train(networks, task)
    parts = x, kept[:, None], secret[:, None], np.ones(40), np.arange(40)
    batch = Batch(*(torch.tensor(part, device=task.trainer.device) for part in parts))
    return networks, task.trainer.stages, batch


def privatizers_gradient(method, part, weight):
    networks, stages, batch = planned(method, weight=weight)
    loss = stages[-1].steps[-1].loss(batch)
    found = torch.autograd.grad(loss, list(networks.encoder.get_submodule(part).parameters()))
    return nn.utils.parameters_to_vector([gradient.contiguous() for gradient in found])


def test_the_two_halves_make_resnet_18():
    halves = resnet.client(resnet.first_convolution(64), 64, 64), resnet.server(128, 1000)
    assert sum(p.numel() for p in nn.Sequential(*halves).parameters()) == 11_689_512
    assert halves[0](torch.zeros(2, 3, 36, 36)).shape[1:] == resnet.grid_shape((36, 36), 64)


@pytest.mark.parametrize(("side", "grid"), [(32, 4), (24, 8), (21, 3)])
def test_tiling_equals_enlarging_convolving_and_averaging_each_tile(side, grid):
    torch.manual_seed(0)
    tiling, x, channels = Tiling(side, grid), torch.randn(2, 3, side, side), []
    for strip in x.chunk(grid, 2):
        for tile in strip.chunk(grid, 3):
            enlarged = functional.interpolate(tile, side, mode="bilinear")
            channels.append(functional.conv2d(enlarged, tiling.kernels, None, 2, 3).mean(1))
    torch.testing.assert_close(tiling(x), torch.stack(channels, 1))


@pytest.mark.parametrize("width", [3, 32, 48])
def test_disco_takes_any_width(width):
    networks, _, batch = planned("disco", width=width)
    assert networks.encoder(batch.x).shape == (40, 2 * width, 2, 2)


def test_an_image_size_that_cannot_be_tiled_is_refused():
    with pytest.raises(InputError, match="multiple of 8"):
        Tiling(30, 8)


@pytest.mark.parametrize("training", [True, False])
def test_each_record_gets_its_own_hard_mask(training):
    torch.manual_seed(0)
    masks = Pruner(40).train(training)(10 * torch.randn(30, 40, 2, 2)).flatten(1)
    assert masks.unique().tolist() == [0, 1]
    assert (masks.sum(1) == 14).all()
    assert len(masks.unique(dim=0)) > 10


def test_discos_release_does_not_depend_on_the_rest_of_the_batch():
    networks, _, batch = planned("disco")
    encoder = networks.encoder.eval()
    torch.testing.assert_close(encoder(batch.x)[:1], encoder(batch.x[:1]))


@pytest.mark.parametrize(
    ("method", "part", "reached"),
    [
        ("disco", "pruner", True),
        ("disco", "client", False),
        ("disco-ppco", "pruner", True),
        ("disco-ppco", "client", True),
    ],
)
def test_where_the_penalty_reaches(method, part, reached):
    without, with_penalty = (privatizers_gradient(method, part, weight) for weight in (0, 50))
    assert without.norm() > 0
    assert torch.allclose(without, with_penalty) != reached


@pytest.mark.parametrize("method", ["deepobfuscator", "disco"])
def test_service_and_adversary_lower_the_cross_entropy_of_their_logits(method):
    networks, stages, batch = planned(method, class_weights=False)
    (adversary,) = (module for module in stages[-1].modules if isinstance(module, Adversary))
    features, steps = networks.encoder(batch.x), stages[-1].steps
    for step, network, classes in (
        (steps[0], networks.service, batch.kept),
        (steps[-2], adversary.network, batch.hidden),
    ):
        assert isinstance(network[-1], nn.Linear)
        expected = functional.cross_entropy(network(features), classes[:, 0])
        torch.testing.assert_close(step.loss(batch), expected)


@pytest.mark.parametrize(
    ("method", "penalty", "repeats"),
    [("deepobfuscator", Adversary, 1), ("deepobfuscator-ppco", ClassOverlap, 7)],
)
def test_deepobfuscator_pretrains_then_works_against_decoder_and_penalty(method, penalty, repeats):
    _, (first, second), batch = planned(method, weight=3)
    assert (first.epochs, len(first.steps), second.epochs) == (2, 1, 6)
    assert [type(module) for module in second.modules[1:]] == [Decoder, penalty]
    assert [step.repeats for step in second.steps] == [1, 1, repeats, 1]
    nn.ModuleList(second.modules).eval()
    task, dissimilarity, own, objective = (step.loss(batch) for step in second.steps)
    torch.testing.assert_close(objective, (task + 3 * (1 - dissimilarity - own)) / 2)


def test_without_weight_deepobfuscator_is_a_plain_network():
    assert [stage.epochs for stage in planned("deepobfuscator", weight=0)[1]] == [8]


@pytest.mark.parametrize("method", ["dnn", "adv-ce", "adv-ppco", *SPLIT])
def test_every_method_fits_saves_reloads_and_is_audited(method, run, tmp_path):
    manifest, model = picture_folder(tmp_path, 100), tmp_path / "model"
    narrow = ["--width", 4] if method in SPLIT else []
    ran = run(
        "fit", manifest, "--keep", "top", "--hide", "red", "--method", method, "--epochs", 2,
        "--image-size", 16, *narrow, "--json", "-o", model,
    )  # fmt: skip
    evidence = json.loads(ran.out)
    assert ran.code in (1, 3) and evidence["method"] == method
    assert "linear" in evidence["hide"]["red"]["attackers"]
    assert (evidence["reconstruction"] is not None) == (method in SPLIT)
    assert (ALONGSIDE.format("red") in evidence["figures"]) == method.startswith("disco")
    assert not list(model.glob("*.png"))
    loaded, x = Privatizer.load(model, accept_leak=1), pictures(5, seed=1)[0]
    assert loaded.transform(x).shape == ((5, 8, 2, 2) if method in SPLIT else (5, 16))
    assert loaded.predict_proba(x).sum(1) == pytest.approx(1)


def test_algorithm_2_learns_the_task_on_tables_and_vectors():
    table = Privatizer("adv-ce", epochs=10).fit(people(500), "hired", sensitive_features="sex")
    assert table.evidence_.keep["hired"].accuracy > 0.75
    x, kept, secret = vectors(500)
    array = Privatizer("adv-ppco", epochs=10).fit(x, kept, sensitive_features=secret)
    assert [found.accuracy > 0.9 for found in array.evidence_.keep.values()] == [True]


def test_a_collapsed_run_is_reported_as_that():
    class Dead(nn.Linear):
        def forward(self, x):
            return (super().forward(x) - 1e3).relu()

    x, kept, secret = vectors(200)
    model = Privatizer("adv-ppco", backbone=Dead(6, 4), epochs=1)
    evidence = model.fit(x, kept, sensitive_features=secret).evidence_
    assert evidence.exit_code == 3
    assert any("collapsed to a constant" in note for note in evidence.notes)
