"""The `export` command."""

import privatizer
from privatizer.cli import options as o


def export(model: o.ModelFolder, output: o.Output, accept_leak: o.AcceptLeak = None) -> None:
    """Write the privatizer as FILE.onnx, and its service as FILE.service.onnx."""
    for path in privatizer.Privatizer.load(model, accept_leak=accept_leak).export(output):
        print(f"Wrote {path}")
