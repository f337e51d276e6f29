"""`model.json`: what a model takes, and how its networks are rebuilt."""

import numpy as np
from pydantic import BaseModel

from privatizer.data import inputs
from privatizer.data.pretrained import Pretrained
from privatizer.data.sources import Records
from privatizer.methods.base import Blueprint

FORMAT = 1
TEXT_SCALE = np.float32(16)


class Manifest(BaseModel):
    format: int = FORMAT
    blueprint: Blueprint
    pretrained: Pretrained | None = None
    own_module: bool = False
    """Whether the backbone is the user's module, which they must supply in order to load it."""

    aliases: list[str] = []
    """Columns that were left out as copies of a secret. `apply` checks against them too."""

    def encode(self, records: Records, start: int = 0, cached: bool = False) -> np.ndarray:
        """Preprocess records for the encoder. `start` counts the records before these."""
        if self.pretrained and self.pretrained.image:
            return self.pretrained.embed(records, cached)
        x = inputs.encode(self.blueprint.inputs, records, start)
        if self.pretrained is None:
            return x
        embedded = self.pretrained.embed(records, cached)
        # Embeddings have unit length; this gives their entries about unit spread.
        return np.hstack([x.reshape(len(embedded), -1), embedded * TEXT_SCALE])
