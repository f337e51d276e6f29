"""The reconstruction attack: a fresh decoder learns to turn releases back into images."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from privatizer import progress
from privatizer.data.images import resize_pixels
from privatizer.data.splits import choose
from privatizer.evidence.results import Reconstruction
from privatizer.networks.decoder import Decoder, structural_similarity
from privatizer.networks.features import Pixels, Standardised
from privatizer.settings import LEARNING_SHARE
from privatizer.training import hardware
from privatizer.training.loop import Trainer, as_tensor, evaluate
from privatizer.training.stages import Batch, Examples, Stage, Step

LARGEST_SIDE = 64
MOST_KNOWN, MOST_SCORED, SHOWN = 8000, 2000, 12
RECORDS_SEEN, MOST_EPOCHS = 24_000, 20


@dataclass(frozen=True)
class Rebuilt:
    """The score, and a few of the scored images. Those are real records: no model may hold them."""

    score: Reconstruction
    originals: np.ndarray
    decoded: np.ndarray


def reconstruct_part(release: np.ndarray, images: np.ndarray, groups: np.ndarray) -> Rebuilt:
    """Learn from some of the groups, and rebuild the others."""
    learn = choose(groups, np.zeros(len(groups), int), LEARNING_SHARE, seed=1)
    return reconstruct(release, images, np.flatnonzero(learn), np.flatnonzero(~learn))


def reconstruct(
    release: np.ndarray, images: np.ndarray, known: np.ndarray, scored: np.ndarray
) -> Rebuilt:
    """`images` are uint8, N × H × W × channels. The decoder learns from the rows `known`."""
    progress.say("Reconstructing images.")
    known, scored = known[:MOST_KNOWN], scored[:MOST_SCORED]
    size = min(images.shape[1], LARGEST_SIDE), min(images.shape[2], LARGEST_SIDE)
    pixels, device = Pixels(size), hardware.device()
    targets, originals = (as_tensor(resize_pixels(images[r], size)) for r in (known, scored))
    release = release[:, None] if release.ndim == 1 else release
    standardised = Standardised(release.shape[1:])
    standardised.adapt(as_tensor(release[known[:MOST_SCORED]]))
    with hardware.seeded(0):
        decoder = nn.Sequential(standardised, Decoder(standardised.shape, size, 16))
    targets = targets.to(device)

    def loss(batch: Batch) -> Tensor:
        return 1 - structural_similarity(decoder(batch.x), pixels(targets[batch.rows])).mean()

    step = Step(decoder.parameters(), loss, rate=1e-2, decay=0.05)
    epochs = min(MOST_EPOCHS, RECORDS_SEEN // len(known))
    stage = Stage("Training a decoder", [decoder], [step], epochs, 32, anneal=True)
    Trainer().run(stage, Examples.of(release[known]))
    decoded, truth = evaluate(decoder, release[scored]), pixels(originals)
    mean = pixels(targets.mean(0, keepdim=True, dtype=torch.float32).cpu()).expand_as(truth)
    similarity, baseline = (structural_similarity(x, truth).mean().item() for x in (decoded, mean))
    return Rebuilt(
        Reconstruction(similarity=similarity, baseline=baseline),
        originals[:SHOWN].numpy(),
        pixels.inverse(decoded[:SHOWN]).numpy(),
    )
