"""A pretrained Hugging Face model that turns images, or a table's text, into embeddings."""

import hashlib
import inspect
import os
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import torch
from pydantic import BaseModel
from torch import Tensor, nn
from torch.nn import functional

from privatizer.data import cells
from privatizer.data.inputs import ImageSpec, chunks
from privatizer.data.rows import allocate
from privatizer.data.sources import Records
from privatizer.errors import InputError, require
from privatizer.training import hardware

LARGEST_SIDE = 224
MOST_TOKENS = 256
CACHED_TOGETHER = 512


class Pretrained(BaseModel):
    """The model is named, not stored. Its hash shows if the name comes to mean other weights."""

    name: str
    sha256: str
    image: ImageSpec | None = None
    texts: list[str] = []
    """The text columns, if the records are not images."""

    @classmethod
    def for_images(cls, name: str, size: tuple[int, int], side: int | None) -> "Pretrained":
        """Images are enlarged only to the next whole number of patches."""
        model = _model(name)
        if model.main_input_name != "pixel_values":
            raise InputError(f"The backbone '{name}' does not take images.")
        patch = getattr(model.config, "patch_size", 1)
        side = side or min(LARGEST_SIDE, max(size))
        side = patch * -(-side // patch)
        return cls(name=_locate(name), sha256=_hash(name), image=ImageSpec(size=(side, side)))

    @classmethod
    def for_texts(cls, name: str, columns: list[str]) -> "Pretrained":
        if _model(name).main_input_name != "input_ids":
            raise InputError(f"The backbone '{name}' does not take text.")
        return cls(name=_locate(name), sha256=_hash(name), texts=columns)

    def network(self) -> nn.Module:
        """Takes bytes (N × H × W × 3), or token ids and their mask (each N × tokens)."""
        if _hash(self.name) != self.sha256:
            raise InputError(
                f"The weights of '{self.name}' are not those that this model was fitted on, so its "
                "evidence does not hold. Restore them, or fit again."
            )
        return ImageEmbedder(self.name) if self.image else TextEmbedder(self.name)

    def embed(self, records: Records, cached: bool = False) -> np.ndarray:
        """N × width, float32. With `cached`, embeddings are kept on disk for the next fit."""
        network, found = self.network().to(hardware.device()), None
        for rows in chunks("Embedding", len(records), CACHED_TOGETHER):
            part = self._embed_part(network, records[rows], cached)
            found = allocate((len(records), part.shape[1]), np.float32) if found is None else found
            found[rows] = part
        assert found is not None
        return found

    def tokens(self, texts: list[str]) -> tuple[Tensor, Tensor]:
        """Token ids and their mask, each N × tokens."""
        tokens = _load("AutoTokenizer", self.name)(
            texts, padding=True, truncation=True, max_length=MOST_TOKENS, return_tensors="pt"
        )
        return tokens["input_ids"], tokens["attention_mask"]

    def _embed_part(self, network: nn.Module, records: Records, cached: bool) -> np.ndarray:
        if self.image:
            pixels = self.image.encode(records)
            content = repr(pixels.shape).encode() + pixels.tobytes()
        elif isinstance(records, pl.DataFrame):
            columns = [cells.column(records, name).cast(pl.String) for name in self.texts]
            texts = [column.fill_null("").str.strip_chars().to_list() for column in columns]
            content = repr(texts).encode()
        else:
            raise InputError("This model was fitted on a table. Give it a table.")
        path = cache_folder() / f"{hashlib.sha256(self.sha256.encode() + content).hexdigest()}.npy"
        if cached and path.exists():
            return np.load(path)
        with torch.no_grad(), hardware.full_precision():
            if self.image:
                batches = torch.from_numpy(pixels).split(32)
                found = torch.cat([network(b.to(hardware.device())).cpu() for b in batches])
            else:
                found = torch.cat([self._embed_texts(network, column) for column in texts], 1)
        if cached:
            path.parent.mkdir(0o700, parents=True, exist_ok=True)
            np.save(draft := path.with_name(f"{os.getpid()}.part.npy"), found.numpy())
            draft.replace(path)
        return found.numpy()

    def _embed_texts(self, network: nn.Module, texts: list[str]) -> Tensor:
        """Texts of like length share a batch, which saves padding."""
        parts = []
        order = torch.tensor([len(text) for text in texts]).argsort()
        for rows in order.split(32):
            tokens = self.tokens([texts[row] for row in rows])
            parts.append(network(*(part.to(hardware.device()) for part in tokens)).cpu())
        return torch.cat(parts)[order.argsort()]


class ImageEmbedder(nn.Module):
    mean: Tensor
    spread: Tensor

    def __init__(self, name: str) -> None:
        super().__init__()
        self.model = _model(name)
        base = require("transformers.image_processing_base", "pretrained").ImageProcessingMixin
        try:
            options = base.get_image_processor_dict(name)[0]
        except OSError as error:
            raise InputError(f"The backbone '{name}' has no preprocessor_config.json.") from error
        for buffer, option in (("mean", "image_mean"), ("spread", "image_std")):
            self.register_buffer(
                buffer, 255 * torch.tensor(options.get(option, 0.5)).view(-1, 1, 1)
            )

    def forward(self, pixels: Tensor) -> Tensor:
        x = (pixels.permute(0, 3, 1, 2) - self.mean) / self.spread
        if "interpolate_pos_encoding" in inspect.signature(self.model.forward).parameters:
            # Such a model's pooling layer may be untrained, so take its class token.
            return self.model(x, interpolate_pos_encoding=True).last_hidden_state[:, 0]
        return self.model(x).pooler_output.flatten(1)


class TextEmbedder(nn.Module):
    def __init__(self, name: str) -> None:
        super().__init__()
        self.model = _model(name)

    def forward(self, ids: Tensor, mask: Tensor) -> Tensor:
        states = self.model(input_ids=ids, attention_mask=mask).last_hidden_state
        return functional.normalize((states * mask[:, :, None]).sum(1), dim=1)


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "privatizer"


def _locate(name: str) -> str:
    return str(Path(name).resolve()) if Path(name).is_dir() else name


@cache
def _load(kind: str, name: str, **options: Any) -> Any:
    transformers = require("transformers", "pretrained")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        with hardware.seeded(0):  # layers that the checkpoint lacks start at random
            return getattr(transformers, kind).from_pretrained(
                name, trust_remote_code=False, **options
            )
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot load the backbone '{name}': {error}") from error


def _model(name: str) -> Any:
    return _load("AutoModel", name, use_safetensors=True).float().eval()


@cache
def _hash(name: str) -> str:
    running = hashlib.sha256()
    for key, tensor in _model(name).state_dict().items():
        if "pooler" not in key:
            running.update(tensor.cpu().contiguous().numpy().data)
    return running.hexdigest()
