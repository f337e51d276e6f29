"""Do PyTorch, ONNX Runtime and Chromium release the same code, and what does an export cost?

Usage: python benchmarks/deployment.py MODEL DATA [--accept-leak X]

MODEL is of the default method, without --same-space; DATA is a table of rows or of image paths.
It needs Playwright, Chromium on the PATH, and `npm ci --prefix examples/browser`.
"""

import argparse
import base64
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import numpy as np
import onnxruntime
from PIL import Image, ImageOps
from playwright.sync_api import Page, sync_playwright

from privatizer import Privatizer
from privatizer.data.sources import Records, open_source
from privatizer.model.export.check import raw_inputs

SERVE = Path(__file__).parents[1] / "examples" / "browser" / "serve.py"
OFFLINE = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
IN_BROWSER = """async (rows) => {
  const { loadPrivatizer } = await import("./privatizer.js");
  const privatizer = (window.loaded ??= await loadPrivatizer("privatizer.onnx"));
  const file = (text) => new Blob([Uint8Array.from(atob(text), (c) => c.charCodeAt(0))]);
  const releases = [];
  for (const row of rows) {
    const entry = ({ name, kind }, i) => [name, kind === "pixels" ? file(row[i]) : row[i]];
    releases.push((await privatizer.release(new Map(privatizer.inputs.map(entry)))).release);
  }
  return releases;
}"""


@dataclass(frozen=True)
class Figures:
    records: int
    codes: int
    same_in_runtime: int
    same_in_browser: int
    size: int
    seconds_a_record: float


@contextmanager
def example_page(path: Path) -> Iterator[tuple[Page, str]]:
    """A blank page in Chromium, and the address at which the example serves this export."""
    command = [sys.executable, SERVE, path, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            address = server.stdout.readline().split()[-1]
            with sync_playwright() as playwright:
                chromium = shutil.which("chromium")
                with playwright.chromium.launch(executable_path=chromium, args=OFFLINE) as browser:
                    yield browser.new_page(), address
        finally:
            server.terminate()


def in_runtime(privatizer: Privatizer, path: Path, records: Records) -> tuple[np.ndarray, float]:
    """The releases, one record a call on one thread, and the CPU seconds inside those calls."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    names, releases, seconds = [port.name for port in session.get_inputs()], [], 0.0
    if isinstance(records, list):
        upright = (ImageOps.exif_transpose(Image.open(file)) for file in records)
        rows: Any = ([np.asarray(image.convert("RGB"))[None]] for image in upright)
    else:
        columns = raw_inputs(privatizer.model_, records)
        rows = ([column[i : i + 1] for column in columns] for i in range(len(records)))
    for row in rows:
        feed, start = dict(zip(names, row, strict=True)), time.process_time()
        releases.append(session.run(None, feed)[0])
        seconds += time.process_time() - start
    return np.concatenate(releases), seconds


def in_browser(privatizer: Privatizer, path: Path, records: Records) -> np.ndarray:
    """The releases from the example's own code. Chromium decodes the image files itself."""
    releases = []
    with example_page(path) as (page, address):
        page.goto(address)
        for start in range(0, len(records), 500):
            part = records[start : start + 500]
            if isinstance(part, list):
                rows = [[base64.b64encode(file.read_bytes()).decode()] for file in part]
            else:
                names = [column.name for column in privatizer.model_.blueprint.inputs.columns]
                rows = list(map(list, part.select(names).cast(str).fill_null("").rows()))
            releases += page.evaluate(IN_BROWSER, rows)
    return np.array(releases, np.float32)


def measure(privatizer: Privatizer, path: Path, records: Records) -> Figures:
    """`path` is the privatizer's export."""
    model = privatizer.model_
    expected = model.release(model.run(model.manifest.encode(records)))
    runtime, seconds = in_runtime(privatizer, path, records)
    return Figures(
        records=len(records),
        codes=len(np.unique(expected, axis=0)),
        same_in_runtime=int((runtime == expected).all(1).sum()),
        same_in_browser=int((in_browser(privatizer, path, records) == expected).all(1).sum()),
        size=path.stat().st_size,
        seconds_a_record=seconds / len(records),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("--accept-leak", type=float)
    options = parser.parse_args()
    privatizer = Privatizer.load(options.model, accept_leak=options.accept_leak)
    with tempfile.TemporaryDirectory() as folder:
        path = privatizer.export(Path(folder, "model.onnx"))[0]
        found = measure(privatizer, path, open_source(options.data).records)
    print(f"{found.records:,} records get {found.codes} codes in PyTorch.")
    for where, same in ("ONNX Runtime", found.same_in_runtime), ("Chromium", found.same_in_browser):
        print(f"The same code in {where}: {same:,} ({same / found.records:.3%})")
    print(f"Size: {found.size / 1e6:.2f} MB")
    print(f"CPU time in ONNX Runtime: {1000 * found.seconds_a_record:.3f} ms a record")


if __name__ == "__main__":
    main()
