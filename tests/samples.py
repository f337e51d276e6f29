"""Made-up records in which a secret shows, and a task can be served without it."""

import numpy as np
import polars as pl
from PIL import Image


def people(count, seed=0):
    rng = np.random.default_rng(seed)
    male, skill = rng.random(count) < 0.6, rng.normal(size=count)
    age = rng.integers(18, 70, count)
    return pl.DataFrame(
        {
            "age": age,
            "score": (50 + 10 * skill).round(1),
            "height": (165 + 13 * male + rng.normal(0, 5, count)).round(1),
            "job": np.where(rng.random(count) < 0.2 + 0.5 * male, "builder", "clerk"),
            "sex": np.where(male, "male", "female"),
            "hired": np.where(skill + 0.5 * male + rng.normal(0, 0.3, count) > 0.4, "yes", "no"),
        }
    )


def vectors(count, width=6, seed=0):
    """The task is in feature 0 and the secret in feature 1."""
    rng = np.random.default_rng(seed)
    kept, secret = rng.integers(2, size=(2, count))
    x = rng.normal(size=(count, width))
    x[:, 0] += 4 * kept
    x[:, 1] += 4 * secret
    return x.astype(np.float32), kept, secret


def crowds(count, seed=0):
    """Both labels show beyond doubt, and they agree in 80% of the records."""
    rng = np.random.default_rng(seed)
    kept = rng.integers(2, size=count)
    secret = kept ^ (rng.random(count) < 0.2)
    x = rng.normal(size=(count, 4)) + 9 * np.column_stack([kept, secret, 0 * kept, 0 * kept])
    return x.astype(np.float32), kept, secret


def pictures(count, side=16, seed=0):
    """The task is whether the top is brighter than the bottom, and the secret is a red tint."""
    rng = np.random.default_rng(seed)
    kept, secret = rng.integers(2, size=(2, count))
    x = rng.normal(110, 30, (count, side, side, 3))
    x[:, : side // 2] += np.where(kept, 30, -30)[:, None, None, None]
    x[..., 0] += 40 * secret[:, None, None]
    return x.clip(0, 255).astype(np.uint8), kept, secret


def picture_folder(folder, count, side=16, seed=0):
    """Writes the images and a manifest beside them, and returns the manifest's path."""
    x, kept, secret = pictures(count, side, seed)
    (folder / "images").mkdir(parents=True)
    paths = [f"images/{i:04}.png" for i in range(count)]
    for path, image in zip(paths, x, strict=True):
        Image.fromarray(image).save(folder / path)
    pl.DataFrame({"path": paths, "top": kept, "red": secret}).write_csv(folder / "manifest.csv")
    return folder / "manifest.csv"


def portraits(who, side, seed=0):
    """Each person's own pattern of colours, with grain."""
    faces = np.random.default_rng(0).uniform(60, 190, (100, 4, 4, 3))
    faces = faces.repeat(side // 4, 1).repeat(side // 4, 2)[who]
    return np.random.default_rng(seed).normal(faces, 15).clip(0, 255).astype(np.uint8)
