"""Models saved by a released version must open and release the same in every later one.

Never regenerate a fixture. Add a new format with `python tests/test_saved_models.py DIR`.
"""

import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from samples import crowds, people, pictures, vectors

from privatizer import Privatizer
from privatizer.data.sources import open_source
from privatizer.methods import METHODS
from privatizer.training.loop import evaluate

FIXTURES = Path(__file__).parent / "fixtures"
SHOWN = 12


def table():
    frame = people(3000)
    return frame, frame["hired"], frame["sex"]


def four_people():
    x, kept, secret = vectors(1000)
    return x, kept, 2 * secret + (x[:, 2] > 0)


def sequences():
    x, kept, secret = vectors(300, width=16)
    return x.reshape(-1, 2, 8) + 2 * kept[:, None, None], kept, secret


def images():
    return pictures(200, side=32)


BRIEF, NARROW = {"epochs": 2}, {"epochs": 1, "width": 4}
RECIPES = {
    "code-table": (table, "code", {"retain": 1, "max_leak": 0.1}),
    "code-same-space": (table, "code", {"same_space": True, "max_leak": 0.1}),
    "code-vectors": (lambda: vectors(600), "code", {}),
    "code-dithered": (lambda: crowds(4000), "code", {"max_leak": 0.1}),
    "code-consent": (four_people, "code", {"consent": [0], "max_leak": 0.2}),
    "code-sequences": (sequences, "code", {"epochs": 4}),
    "code-images": (images, "code", {"epochs": 6, "image_size": 16}),
    "code-detailed-images": (images, "code", {"epochs": 6, "image_size": 33}),
    "wide": (lambda: vectors(600), "wide", {}),
    "filter-table": (table, "filter", {"epochs": 1, "nats": 0.1}),
    "filter-images": (images, "filter", NARROW | {"nats": 0.1}),
    "adv-ppco-table": (table, "adv-ppco", BRIEF),
    "adv-ce-images": (images, "adv-ce", BRIEF),
    "deepobfuscator": (images, "deepobfuscator", NARROW),
    "disco": (images, "disco", NARROW),
}


def behaviour(folder):
    """The release of some records, with all noise at 0.5, and what the service makes of it."""
    model = Privatizer.load(folder).model_
    encoder, x = (
        model.networks.encoder,
        model.manifest.encode(open_source(RECIPES[folder.name][0]()[0][:SHOWN]).records),
    )
    noise = None if encoder.noise_shape is None else torch.full((SHOWN, *encoder.noise_shape), 0.5)
    output = evaluate(lambda x: encoder(x, None if noise is None else noise.to(x.device)), x)
    release = model.release(output.numpy())
    return {"release": release, "served": model.serve(release)[0]}


@pytest.mark.parametrize("folder", sorted(FIXTURES.glob("format-*/*")), ids=lambda path: path.name)
def test_a_saved_model_behaves_as_it_did(folder):
    now, then = behaviour(folder), np.load(folder / "expected.npz")
    slack = 1 if now["release"].dtype == np.uint8 else 1e-3
    np.testing.assert_allclose(now["release"].astype(float), then["release"], rtol=1e-3, atol=slack)
    np.testing.assert_allclose(now["served"], then["served"], atol=5e-3)


def test_every_kind_of_network_has_a_fixture():
    covered = {type(METHODS[RECIPES[path.name][1]]) for path in FIXTURES.glob("format-1/*")}
    assert covered == {type(method) for method in METHODS.values()}


if __name__ == "__main__":
    for name, (make, method, settings) in RECIPES.items():
        x, kept, secret = make()
        folder = Path(sys.argv[1]) / name
        Privatizer(method, **settings).fit(x, kept, sensitive_features=secret).save(folder)
        (folder / "report.html").unlink()
        np.savez_compressed(folder / "expected.npz", **behaviour(folder))
