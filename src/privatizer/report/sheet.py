"""Images above what a fresh decoder rebuilt of them."""

import numpy as np
from matplotlib.figure import Figure

from privatizer.evidence.reconstruction import Rebuilt


def plot_reconstructions(rebuilt: Rebuilt) -> Figure:
    figure = Figure(figsize=(10, 2.5), layout="constrained")
    score = rebuilt.score
    titles = (
        "Raw records",
        f"Rebuilt from their releases: structural similarity {score.similarity:.2f}, "
        f"against {score.baseline:.2f} for the mean image",
    )
    for axes, title, images in zip(
        figure.subplots(2), titles, (rebuilt.originals, rebuilt.decoded), strict=True
    ):
        axes.imshow(np.hstack(list(images)), interpolation="nearest")
        axes.set_title(title, loc="left", size=10)
        axes.set_axis_off()
    return figure
