"""A model's folder: `model.json`, `weights.safetensors`, `evidence.json` and `report.html`."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path

import safetensors.torch
from pydantic import ValidationError
from torch import nn

from privatizer.data.files import published
from privatizer.errors import InputError
from privatizer.evidence.results import Evidence
from privatizer.methods import method_named
from privatizer.methods.base import Networks
from privatizer.model.fitted import Model
from privatizer.model.manifest import FORMAT, Manifest
from privatizer.training import hardware

MANIFEST, WEIGHTS, EVIDENCE, REPORT = (
    "model.json",
    "weights.safetensors",
    "evidence.json",
    "report.html",
)


@dataclass(frozen=True)
class Stored:
    """A model as the bytes of its files. The evidence is gathered on what these bytes open to."""

    manifest: bytes
    weights: bytes

    @classmethod
    def of(cls, manifest: Manifest, networks: Networks) -> "Stored":
        tensors = {name: t.cpu().contiguous().clone() for name, t in networks.state_dict().items()}
        return cls(manifest.model_dump_json(indent=1).encode(), safetensors.torch.save(tensors))

    @property
    def hashes(self) -> dict[str, str]:
        """Line ends do not count, since version control may change them."""
        files = {MANIFEST: self.manifest.replace(b"\r\n", b"\n"), WEIGHTS: self.weights}
        return {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}

    def open(self, module: nn.Module | None = None) -> Model:
        manifest = Manifest.model_validate_json(self.manifest)
        if manifest.own_module and module is None:
            raise InputError(
                "This model is built on your own module, and a model holds no code. "
                "Open it in Python with Privatizer.load(path, backbone=module)."
            )
        with hardware.seeded(0):
            method = method_named(manifest.blueprint.settings.method)
            networks = method.build(manifest.blueprint, module if manifest.own_module else None)
        saved, built = safetensors.torch.load(self.weights), networks.state_dict(keep_vars=True)
        for name in saved.keys() | built.keys():
            theirs = ".module." in name and name in saved and name in built
            if (
                name not in saved
                or name not in built
                or (theirs and saved[name].shape != built[name].shape)
            ):
                raise InputError(f"The weights do not fit the network: they differ at '{name}'.")
            tensor = built[name]
            same = tensor.shape == saved[name].shape
            tensor.data = (
                tensor.data.copy_(saved[name])
                if same and tensor.dtype == saved[name].dtype
                else saved[name]
            )
        return Model(manifest, networks.eval().requires_grad_(False).to(hardware.device()))


def save(
    path: Path, evidence: Evidence, report: str, stored: Stored | None = None, sheet: bytes = b""
) -> None:
    """Write the folder whole or not at all. An audit's has no model, but may have a `sheet`."""
    files = {EVIDENCE: evidence.model_dump_json(indent=1).encode(), REPORT: report.encode()}
    if stored:
        files |= {MANIFEST: stored.manifest, WEIGHTS: stored.weights}
    elif sheet:
        files["reconstructions.png"] = sheet
    with published(path, folder=True) as draft:
        for name, content in files.items():
            (draft / name).write_bytes(content)


def load(path: Path) -> tuple[Stored, Evidence]:
    if not (path / MANIFEST).is_file():
        raise InputError(f"{path} is not a model's folder: it has no {MANIFEST}.")
    try:
        manifest = (path / MANIFEST).read_bytes()
        if (found := json.loads(manifest)["format"]) > FORMAT:
            raise InputError(
                f"{path} has format {found}, and this version reads up to {FORMAT}. "
                "Upgrade privatizer."
            )
        stored = Stored(manifest, (path / WEIGHTS).read_bytes())
        evidence = Evidence.model_validate_json((path / EVIDENCE).read_bytes())
    except InputError:
        raise
    except (OSError, ValueError, KeyError, TypeError) as error:
        cause = f"{EVIDENCE} is not valid" if isinstance(error, ValidationError) else error
        raise InputError(
            f"The model {path} is damaged ({cause}). Restore it or fit again."
        ) from error
    for name, found in stored.hashes.items():
        if evidence.hashes.get(name) != found:
            raise InputError(
                f"{path / name} does not match the model's evidence: it is damaged or was changed. "
                "Restore it or fit again."
            )
    return stored, evidence
