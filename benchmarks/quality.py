"""Privacy and utility, by the referee, on records that no fit saw.

Usage: python benchmarks/quality.py [CASE ...]. See yardsticks.py for the data that it needs.
"""

import sys
import time

import numpy as np
import pandas as pd
import torch
from lightgbm import LGBMClassifier
from PIL import Image
from torch import nn
from yardsticks import folder, need, referee, show

from privatizer import Privatizer


def case(data, fit, keep, hide, also=(), service=None, **settings):
    splits, start = folder("SPLITS") / data, time.process_time()
    model = Privatizer(accept_leak=1, **settings).fit(splits / fit, keep, sensitive_features=hide)
    seconds, fresh = time.process_time() - start, pd.read_csv(splits / "fresh.csv")
    release = model.transform(splits / "fresh.csv" if "path" in fresh else fresh)
    figures = referee(release, fresh, [hide], [keep, *also])
    if service:
        figures |= service(splits, release, fresh)
    report(f"{data}/{fit} {settings or ''}", model, seconds, figures)


def report(title, model, seconds, figures):
    evidence = model.evidence_
    bound = next(iter(evidence.hide.values())).certified
    codes, cpu = evidence.distinct_releases, round(seconds)
    show(title, verdict=evidence.verdict, proved=bound, codes=codes, **figures, cpu_seconds=cpu)


def boosted_trees(splits, release, fresh):
    """A service trained on raw rows, which the fit never saw."""
    known = pd.read_csv(splits / "fit.csv")
    texts = release.select_dtypes(exclude="number").columns
    kinds = {name: pd.CategoricalDtype(known[name].unique()) for name in texts}
    service = LGBMClassifier(verbose=-1).fit(known[release.columns].astype(kinds), known["income"])
    raw, released = (
        service.score(rows[release.columns].astype(kinds), fresh["income"])
        for rows in (fresh, release)
    )
    return {"service_raw": raw, "service_released": released}


def gender_classifier(splits, release, fresh):
    """A convolutional service that shares no code with the product."""

    def tensor(images):
        pixels = np.stack([Image.fromarray(np.asarray(i)).resize((48, 48)) for i in images])
        return torch.tensor(pixels).permute(0, 3, 1, 2) / 127.5 - 1

    def read(rows):
        return tensor(Image.open(splits / path) for path in rows["path"])

    torch.manual_seed(0)
    known, layers = pd.read_csv(splits / "fit.csv"), []
    x, y = read(known), torch.tensor((known["gender"] == "male").to_numpy()).long()
    for a, b in ((3, 24), (24, 48), (48, 64), (64, 96)):
        layers += [nn.Conv2d(a, b, 3, 2, 1), nn.BatchNorm2d(b), nn.ReLU()]
    network = nn.Sequential(*layers, nn.Flatten(), nn.Dropout(0.3), nn.Linear(96 * 9, 2))
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 5e-3, total_steps=2500)
    for step, rows in enumerate(torch.randint(len(x), (2500, 64))):
        optimizer.zero_grad()
        images = x[rows].flip(3) if step % 2 else x[rows]
        nn.functional.cross_entropy(network(images), y[rows]).backward()
        optimizer.step()
        schedule.step()
    with torch.no_grad():
        raw, released = (
            float(np.mean(network.eval()(x).argmax(1).numpy() == (fresh["gender"] == "male")))
            for x in (read(fresh), tensor(release))
        )
    return {"service_raw": raw, "service_released": released}


def adult_filter():
    splits, (kept, hidden) = folder("SPLITS") / "adult", ADULT[2:]
    fresh = pd.read_csv(splits / "fresh.csv")
    for nats in (0.2, 0.1, 0.05, 0.02):
        model = Privatizer("filter", nats=nats, accept_leak=1)
        model.fit(splits / "fit.csv", kept, sensitive_features=hidden)
        figures = referee(model.transform(fresh), fresh, [hidden], [kept])
        show("adult, filter", **model.evidence_.figures, **figures)


def motionsense():
    need("DATA")
    windows = dict(np.load(folder("DATA") / "motionsense/windows.npz"))
    labels = pd.DataFrame({name: windows[name] for name in ("activity", "subject")}).astype(str)
    early, start = windows["trial"] <= 9, time.process_time()
    model = Privatizer(accept_leak=1).fit(
        windows["x"][early], labels["activity"][early], sensitive_features=labels["subject"][early]
    )
    seconds, release = time.process_time() - start, model.transform(windows["x"][~early])
    figures = referee(release, "n" + labels[~early], ["subject"], ["activity"])
    report("motionsense", model, seconds, figures)


ADULT, FACES = ("adult", "fit.csv", "income", "sex"), ("gender", "race")
CASES = {
    "adult": lambda: case(*ADULT),
    "adult-retain": lambda: case(*ADULT, also=["age", "education_num"], retain=1),
    "adult-same-space": lambda: case(*ADULT, service=boosted_trees, same_space=True),
    "adult-filter": adult_filter,
    "utkface": lambda: case("utkface", "fit.csv", *FACES),
    "utkface-balanced": lambda: case("utkface", "balanced.csv", *FACES, max_leak=0.1),
    "utkface-imbalanced": lambda: case("utkface", "imbalanced.csv", *FACES),
    "utkface-same-space": lambda: case(
        "utkface", "fit.csv", *FACES, service=gender_classifier, same_space=True
    ),
    "fairface": lambda: case("fairface", "fit.csv", *FACES, backbone="facebook/dinov2-small"),
    "motionsense": motionsense,
}

if __name__ == "__main__":
    need("YARDSTICKS", "SPLITS")
    for name in sys.argv[1:] or CASES:
        CASES[name]()
