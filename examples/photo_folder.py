"""Keep one label of a folder of photos and hide another, then export the privatizer to ONNX.

Usage: python examples/photo_folder.py OUT [--photos DIR --labels FILE --keep COL --hide COL]

Without --photos it draws its own: keep a figure's shape, and hide the colour behind it.
"""

import argparse
from pathlib import Path

import numpy as np
import polars as pl
from PIL import Image, ImageDraw

from privatizer import Privatizer


def draw_pictures(folder: Path, count: int = 1600) -> Path:
    """Fill the folder, and return the path of a table with one row of labels for each picture."""
    rng, rows = np.random.default_rng(0), []
    folder.mkdir(parents=True)
    for i in range(count):
        shape, backdrop = rng.choice(["ring", "square"]), rng.choice(["teal", "maroon"])
        image = Image.new("RGB", (48, 40), backdrop)
        left, top, side = rng.integers([2, 2, 18], [20, 12, 26]).tolist()
        box, pen = (left, top, left + side, top + side), ImageDraw.Draw(image)
        if shape == "ring":
            pen.ellipse(box, outline="white", width=4)
        else:
            pen.rectangle(box, fill="white")
        grain = rng.normal(0, 25, (40, 48, 1))
        Image.fromarray((image + grain).clip(0, 255).astype(np.uint8)).save(folder / f"{i:04}.png")
        rows.append({"path": f"{i:04}.png", "shape": str(shape), "backdrop": str(backdrop)})
    pl.DataFrame(rows).write_csv(folder / "labels.csv")
    return folder / "labels.csv"


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("out", type=Path, help="a new folder for the results")
parser.add_argument("--photos", type=Path)
parser.add_argument("--labels", type=Path)
parser.add_argument("--keep", default="shape")
parser.add_argument("--hide", default="backdrop")
options = parser.parse_args()

# A proof needs records: a few thousand photos support a budget of 0.1, but not one of 0.05.
privatizer = Privatizer(max_leak=0.1, verbose=True)
if options.photos is None:
    options.photos = options.out / "pictures"
    options.labels = draw_pictures(options.photos)
    privatizer.set_params(image_size=16, epochs=4)  # these drawings are simple

privatizer.fit(options.photos, options.keep, sensitive_features=options.hide, labels=options.labels)
privatizer.save(options.out / "model")
print(privatizer.evidence_)
print("\nWrote", *privatizer.export(options.out / "photos.onnx"))
