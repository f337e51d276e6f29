"""Times every feature through the command line, Python and ONNX, on inputs of two sizes.

Usage: python benchmarks/speed.py [PART ...], where the parts are those of PARTS below.
Inputs are made up, except in `papers`, which needs the yardsticks (see yardsticks.py).
"""

import os
import subprocess
import sys
import tempfile
import time
import warnings
from itertools import count
from pathlib import Path

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import numpy as np
import onnxruntime
import polars as pl
from PIL import Image
from yardsticks import folder, script

import privatizer
from privatizer.data.sources import open_source
from privatizer.datasets import ADULT
from privatizer.methods import METHODS
from privatizer.model.export.check import raw_inputs

ROLES, NAMED = ("--keep", "kept", "--hide", "secret"), {"sensitive_features": "secret"}
MEASURE = """
import resource, subprocess, sys, time
start = time.perf_counter()
code = subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL).returncode
print(code, time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""
_names = count()


def new(suffix=""):
    return Path(f"made-{next(_names)}{suffix}")


def process(*arguments):
    """Seconds and peak megabytes. A child inherits its parent's peak, so a small one starts it."""
    ran = subprocess.run(
        [sys.executable, "-c", MEASURE, sys.executable, *map(str, arguments)],
        capture_output=True, text=True, check=True,
    )  # fmt: skip
    code, seconds, peak = map(float, ran.stdout.split())
    if code == 2 or "Traceback" in ran.stderr:
        raise SystemExit(ran.stderr)
    return float(seconds), peak / (1 << (20 if sys.platform == "darwin" else 10))


def command(*arguments):
    return process("-m", "privatizer", *arguments)


def timed(function, *arguments, **options):
    start = time.perf_counter()
    function(*arguments, **options)
    return time.perf_counter() - start


def row(title, cli=None, **seconds):
    cells = [f"command {cli[0]:.2f} s, {cli[1]:.0f} MB"] if cli else []
    cells += [f"{name} {value:.2f} s" for name, value in seconds.items()]
    print(f"{title:<40}{'; '.join(cells)}", flush=True)


def ratio(title, ours, theirs):
    print(f"{title}: {ours:.2f} s against {theirs:.2f} s, ratio {ours / theirs:.2f}", flush=True)


def make_table(rows):
    rng = np.random.default_rng(rows)
    secret, numbers = rng.random(rows) < 0.4, rng.normal(size=(12, rows))
    numbers[:4] += 0.6 * secret
    columns = {f"n{i}": values.round(3) for i, values in enumerate(numbers)}
    columns |= {f"c{i}": [f"k{k}" for k in rng.poisson(3 + i + secret)] for i in range(6)}
    kept = numbers[0] + numbers[5] * numbers[6] + numbers[7] > 0.5
    pl.DataFrame({**columns, "kept": kept, "secret": secret}).write_csv(path := new(".csv"))
    return path


def make_images(number, side):
    """Blotchy JPEGs with grain, whose brightness and tint carry the labels."""
    rng, directory = np.random.default_rng(number), new()
    directory.mkdir()
    kept, secret = rng.integers(2, size=(2, number))
    grain = rng.normal(0, 4, (side, side, 3))
    for i in range(number):
        blotches = rng.normal(120, 30, (12, 12, 3)) + np.array([25 * secret[i], 0, 0])
        blotches[:6] += 40 * kept[i] - 20
        image = Image.fromarray(blotches.clip(20, 235).astype(np.uint8)).resize((side, side))
        Image.fromarray((image + grain).clip(0, 255).astype(np.uint8)).save(directory / f"{i}.jpg")
    table = pl.DataFrame(
        {"path": [f"{i}.jpg" for i in range(number)], "kept": kept, "secret": secret}
    )
    table.write_csv(directory / "manifest.csv")
    return directory / "manifest.csv"


def features_of(kind, data, methods, epochs):
    """Fit each method; then apply, predict, audit and export the first."""
    for method in methods:
        length = {"epochs": epochs} if method not in ("code", "wide") else {}
        length |= {"nats": 0.1} if method == "filter" else {}
        options = [text for name, value in length.items() for text in (f"--{name}", value)]
        model = new()
        cli = command("fit", data, *ROLES, "--method", method, *options, "-o", model)
        python = timed(privatizer.Privatizer(method, **length).fit, data, "kept", **NAMED)
        row(f"fit {method}, {kind}", cli, python=python)
        if method == "code":
            deployment_of(kind, data, model)


def deployment_of(kind, data, model):
    accept, loaded = ("--accept-leak", 1), privatizer.Privatizer.load(model, accept_leak=1)
    release, graph = new(".npy"), new(".onnx")
    cli = command("export", model, "-o", graph, *accept)
    row(f"export, {kind}", cli, python=timed(loaded.export, new(".onnx")))
    cli = command("apply", model, data, "-o", release, *accept)
    session, records = onnxruntime.InferenceSession(graph), open_source(data).records
    if isinstance(records, list):
        records = np.stack([Image.open(path) for path in records])
    names = [given.name for given in session.get_inputs()]
    batches = (raw_inputs(loaded.model_, records[i : i + 256]) for i in range(0, len(records), 256))
    feeds = [dict(zip(names, batch, strict=True)) for batch in batches]
    onnx = timed(lambda: [session.run(None, feed) for feed in feeds])
    row(f"apply, {kind}", cli, python=timed(loaded.apply, data, new(".npy")), onnx=onnx)
    cli = command("predict", model, release, "-o", new(".csv"))
    row(f"predict, {kind}", cli, python=timed(loaded.serve, release))
    cli = command("audit", release, "--labels", data, *ROLES, "--unseen")
    python = timed(privatizer.audit, release, "kept", **NAMED, labels=data, unseen=True)
    row(f"audit, {kind}", cli, python=python)


def start_up():
    row("--help", min(command("--help") for _ in range(5)))
    row("demo", command("demo", "-o", new()))


def tables():
    for rows in (10_000, 100_000):
        data, kind = make_table(rows), f"{rows:,} rows"
        features_of(kind, data, ["code"], None)
        for name in ("frontier", "bounds"):
            cli = command(name, data, *ROLES, "-o", new())
            row(
                f"{name}, {kind}",
                cli,
                python=timed(getattr(privatizer, name), data, "kept", **NAMED),
            )


def images():
    for number in (400, 4000):
        features_of(f"{number:,} images", make_images(number, 64), ["code"], None)


def methods():
    others = [name for name in METHODS if name != "code"]
    flat = [name for name in others if not METHODS[name].images_only]
    for rows in (2000, 20_000):
        features_of(f"{rows:,} rows", make_table(rows), flat, 2)
    for number in (150, 1500):
        chosen = [name for name in others if name not in flat]
        features_of(f"{number:,} images", make_images(number, 64), chosen, 2)


def streaming():
    command("demo", "-o", model := new())
    rows, big = pl.read_parquet(ADULT), new(".csv")
    with big.open("wb") as file:
        for i in range(308):
            rows.sample(fraction=1, shuffle=True, seed=i).write_csv(file, include_header=not i)
    read = "import polars, sys; polars.read_csv(sys.argv[1])"
    plain = min(process("-c", read, big) for _ in range(2))
    row("apply, 10 million rows", cli := command("apply", model, big, "-o", new(".csv")))
    ratio("  beside Polars' read_csv", cli[0], plain[0])
    big.unlink()
    fitted = privatizer.Privatizer(accept_leak=1, epochs=2)
    fitted.fit(make_images(300, 64), "kept", **NAMED)
    for number, side in ((5000, 64), (2000, 256), (300, 1600)):
        paths = open_source(make_images(number, side)).records
        decoding = timed(lambda paths: [Image.open(path).load() for path in paths], paths)
        ratio(
            f"apply on {side} px JPEGs, beside decoding",
            timed(fitted.apply, paths, new(".npy")),
            decoding,
        )


def papers():
    if not (folder("YARDSTICKS") and folder("SPLITS")):
        return print("papers: skipped without the yardsticks.")
    splits, plain = folder("SPLITS"), folder("YARDSTICKS") / "plain_ppco.py"
    roles = "--keep", "gender", "--hide", "race", "--max-leak", 0.1
    ours = command("fit", splits / "utkface/balanced.csv", *roles, "-o", new())
    ratio("fit on UTKFace, beside the plain recipe", ours[0], process(plain, splits, "--attack")[0])


def adult():
    if not (folder("YARDSTICKS") and folder("SPLITS")):
        return print("adult: skipped without the yardsticks.")
    data, roles = folder("SPLITS") / "adult/fit.csv", ("--keep", "income", "--hide", "sex")
    pl.read_csv(data).drop("income", "sex").write_csv(raw := new(".csv"))
    ours = command("fit", data, *roles, "-o", new())[0]
    ratio(
        "fit on Adult, beside the referee",
        ours,
        process(folder("YARDSTICKS") / "referee.py", raw, data, *roles)[0],
    )
    ratio(
        "frontier on Adult, beside one fit", command("frontier", data, *roles, "-o", new())[0], ours
    )


def training():
    """adv-ppco's steps, and then the audit of its 400 features, each beside the plain recipe's."""
    if not (folder("YARDSTICKS") and folder("SPLITS")):
        return print("training: skipped without the yardsticks.")
    import torch

    from privatizer.methods.adversarial import algorithm_2
    from privatizer.methods.penalties import ClassOverlap
    from privatizer.training.loop import Trainer
    from privatizer.training.stages import Examples

    plain, faces, epochs = script("plain_ppco"), folder("SPLITS") / "utkface", 5
    known, adversary, test = (
        plain["read"](faces / f"{n}.csv") for n in ("balanced", "adversary", "test")
    )
    network = plain["train"](*known, 1.0, 20)[0]
    source = open_source(faces / "balanced.csv")
    prepared = privatizer.Privatizer("adv-ppco").prepare(source, "gender", "race", None)
    networks = METHODS["adv-ppco"].build(prepared.manifest.blueprint, None)
    examples = Examples.of(prepared.train.x.array, known[1].numpy(), known[2].numpy())

    def ours():
        stage = algorithm_2(networks, [ClassOverlap(400, known[2].bincount())], [2], 1.0, epochs)
        Trainer().run(stage, examples)

    rounds = [(timed(ours), timed(plain["train"], *known, 1.0, epochs)) for _ in range(9)]
    ratio("adv-ppco, beside the plain recipe", *np.median(rounds, 0))
    with torch.no_grad():
        features = network(adversary[0]), network(test[0])
    start = time.perf_counter()
    with warnings.catch_warnings(action="ignore"):
        best = max(plain["attack"](features[0], adversary[2], features[1], test[2]).values())
    theirs, start = time.perf_counter() - start, time.perf_counter()
    evidence = privatizer.audit(
        torch.cat(features), sensitive_features=torch.cat([adversary[2], test[2]])
    )
    ratio("audit, beside the paper's attackers", time.perf_counter() - start, theirs)
    print(f"  best attacker: {evidence.hide['sensitive_feature'].attack:.3f} against {best:.3f}")


PARTS = [start_up, tables, images, methods, streaming, adult, training, papers]

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        for part in PARTS:
            if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
                part()
