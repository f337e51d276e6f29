"""`export`: the privatizer and its service as ONNX files that take raw inputs."""

from contextlib import ExitStack
from pathlib import Path

from privatizer.data.files import check_free, published
from privatizer.errors import InputError, require
from privatizer.evidence.results import Evidence
from privatizer.model.fitted import Model


def export(model: Model, evidence: Evidence, accepted_leak: float, path: Path) -> list[Path]:
    """Write all files or none, and only if they compute what PyTorch does."""
    if path.suffix.lower() != ".onnx":
        raise InputError(f"Cannot write {path}: name a .onnx file.")
    paths = [path, path.with_suffix(".service.onnx")] if model.blueprint.kept else [path]
    for each in paths:
        check_free(each)
    for module in ("onnx", "onnxscript", "onnxruntime"):
        require(module, "onnx")
    from privatizer.model.export import check, sides

    files = sides.build(model, evidence, accepted_leak)
    check.compare(model, *files)
    with ExitStack() as undo:
        for each, content in zip(paths, files, strict=True):
            with published(each) as draft:
                draft.write_bytes(content)
            undo.callback(each.unlink)
        undo.pop_all()
    return paths
