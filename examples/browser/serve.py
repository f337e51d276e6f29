"""Serve the page, and answer releases with the exported service. It needs no PyTorch.

Usage: python examples/browser/serve.py FILE.onnx [--port 8000]
"""

import argparse
import json
import os
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import numpy as np
import onnxruntime

HERE = Path(__file__).parent
RUNTIME = HERE / "node_modules" / "onnxruntime-web" / "dist"
RUNTIME_FILES = "ort.wasm.min.mjs", "ort-wasm-simd-threaded.mjs", "ort-wasm-simd-threaded.wasm"
MEDIA = {
    ".html": "text/html",
    ".js": "text/javascript",
    ".mjs": "text/javascript",
    ".wasm": "application/wasm",
}
TYPES = {"float": np.float32, "double": np.float64, "uint8": np.uint8, "string": np.str_}
LARGEST_REQUEST = 1 << 24


class Service(ThreadingHTTPServer):
    """Listens on the loopback address only, and gives out only the files listed here."""

    def __init__(self, privatizer: Path, port: int) -> None:
        self.files = {"/": HERE / "index.html", "/privatizer.onnx": privatizer}
        self.files |= {f"/{name}": HERE / name for name in ("app.js", "privatizer.js")}
        self.files |= {f"/ort/{name}": RUNTIME / name for name in RUNTIME_FILES}
        self.session = onnxruntime.InferenceSession(privatizer.with_suffix(".service.onnx"))
        metadata = onnxruntime.InferenceSession(privatizer).get_modelmeta().custom_metadata_map
        self.release = json.loads(metadata["outputs"])
        self.kept = json.loads(self.session.get_modelmeta().custom_metadata_map["outputs"])
        super().__init__(("127.0.0.1", port), Handler)

    def predict(self, sent: dict[str, list]) -> dict[str, dict[str, float]]:
        """Each kept attribute's class probabilities, from one release."""
        if set(sent) != {port["name"] for port in self.release}:
            raise ValueError("The request must hold the release and nothing else.")
        feed = {
            port["name"]: np.array(sent[port["name"]], TYPES[port["type"]]).reshape(
                1, *port["shape"][1:]
            )
            for port in self.release
        }
        return {
            port["column"]: dict(zip(port["classes"], scores[0].tolist(), strict=True))
            for port, scores in zip(self.kept, self.session.run(None, feed), strict=True)
        }


class Handler(BaseHTTPRequestHandler):
    server: Service

    def do_GET(self) -> None:
        if (path := self.server.files.get(self.path)) is None:
            return self.send_error(HTTPStatus.NOT_FOUND)
        self.reply(path.read_bytes(), MEDIA.get(path.suffix, "application/octet-stream"))

    def do_POST(self) -> None:
        if self.path != "/predict":
            return self.send_error(HTTPStatus.NOT_FOUND)
        try:
            length = min(max(int(self.headers["Content-Length"]), 0), LARGEST_REQUEST)
            answer = self.server.predict(json.loads(self.rfile.read(length)))
        except (ValueError, TypeError, OverflowError):
            return self.send_error(HTTPStatus.BAD_REQUEST, "Send one release and nothing else")
        self.reply(json.dumps(answer).encode(), "application/json")

    def reply(self, content: bytes, media: str) -> None:
        self.send_response(HTTPStatus.OK)
        self.send_header("Content-Type", media)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("privatizer", type=Path, help="the FILE.onnx that `export` wrote")
    parser.add_argument("--port", type=int, default=8000, help="0 takes any free one")
    options = parser.parse_args()
    if not RUNTIME.is_dir():
        parser.error(f"onnxruntime-web is not installed. Run: npm ci --prefix {HERE}")
    for path in (options.privatizer, options.privatizer.with_suffix(".service.onnx")):
        if not path.is_file():
            parser.error(f"There is no {path}. Run: privatizer export MODEL -o FILE.onnx")
    with Service(options.privatizer, options.port) as service, suppress(KeyboardInterrupt):
        print(f"Open http://127.0.0.1:{service.server_port}/", flush=True)
        service.serve_forever()


if __name__ == "__main__":
    main()
