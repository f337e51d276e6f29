import numpy as np
import pytest
import torch
from PIL import Image
from scipy.ndimage import gaussian_filter

from privatizer import audit
from privatizer.evidence.reconstruction import reconstruct_part
from privatizer.networks.decoder import Decoder, structural_similarity


def blocks(count):
    """Images of 2 × 2 grey squares, and those four levels."""
    levels = np.random.default_rng(0).integers(256, size=(count, 2, 2), dtype=np.uint8)
    return levels.repeat(8, 1).repeat(8, 2)[..., None].repeat(3, 3), levels.reshape(count, 4)


def test_structural_similarity_is_wangs_formula():
    rng = np.random.default_rng(0)
    a = rng.random((2, 3, 20, 24))
    b = (0.7 * a + 0.2 * rng.random(a.shape)) ** 2

    def local(x):
        return gaussian_filter(x, 1.5, radius=5, axes=(2, 3))[..., 5:-5, 5:-5]

    mean_a, mean_b = local(a), local(b)
    covariance, squares = local(a * b) - mean_a * mean_b, mean_a**2 + mean_b**2
    expected = (2 * mean_a * mean_b + 0.01**2) * (2 * covariance + 0.03**2)
    expected /= (squares + 0.01**2) * (local(a * a + b * b) - squares + 0.03**2)
    a, b = (torch.tensor(2 * x - 1).float() for x in (a, b))
    assert structural_similarity(a, b).numpy() == pytest.approx(expected.mean((1, 2, 3)), abs=1e-4)
    assert structural_similarity(a, a).numpy() == pytest.approx(1)


@pytest.mark.parametrize("shape", [(1,), (5, 7), (8, 3, 3), (3, 20, 28), (3, 90, 90)])
def test_a_decoder_takes_a_release_of_any_shape(shape):
    assert Decoder(shape, (20, 28), 4)(torch.randn(2, *shape)).shape == (2, 3, 20, 28)


def test_a_decoder_is_scored_on_records_that_it_never_saw():
    """It could learn by heart which noise goes with which image."""
    noise = np.random.default_rng(1).normal(size=(150, 64))
    score = reconstruct_part(noise, blocks(150)[0], np.arange(150)).score
    assert score.similarity < score.baseline + 0.05


def test_the_audit_rebuilds_images_from_a_shrunken_release(tmp_path):
    images, levels = blocks(300)
    secret, folder = levels[:, 0] > 127, tmp_path / "audit"
    evidence = audit(1e-9 * levels, sensitive_features=secret, raw=images, output=folder)
    assert evidence.reconstruction.similarity > 0.8
    assert evidence.reconstruction.baseline < 0.3
    with Image.open(folder / "reconstructions.png") as sheet:
        assert np.asarray(sheet).std() > 30
