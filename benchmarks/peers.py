"""Beside LEACE (concept-erasure) and fairlearn's preprocessors, by the referee, on fresh records.

Usage: python benchmarks/peers.py [adult] [fairface]. See yardsticks.py for the data that it needs.
"""

import sys
import time

import numpy as np
import pandas as pd
import torch
from concept_erasure import LeaceEraser
from fairlearn.preprocessing import CorrelationRemover, PrototypeRepresentationLearner
from sklearn.neighbors import NearestNeighbors
from yardsticks import folder, need, referee, show

from privatizer import Privatizer

PROTOTYPE_RECORDS, PROTOTYPE_STEPS = 1000, 15
"""fairlearn's learner takes numerical gradients, so it cannot be given more in a few minutes."""


def leace(x, secret, fresh):
    eraser = LeaceEraser.fit(torch.tensor(x), torch.tensor(secret))
    return eraser(torch.tensor(fresh)).numpy()


def correlation_remover(x, secret, fresh, fresh_secret):
    """It needs the secret at release time, and is given it."""
    remover = CorrelationRemover(sensitive_feature_ids=[0]).fit(np.column_stack([secret, x]))
    return remover.transform(np.column_stack([fresh_secret, fresh]))


def prototypes(x, kept, secret, fresh):
    rows = slice(PROTOTYPE_RECORDS)
    learner = PrototypeRepresentationLearner(8, max_iter=PROTOTYPE_STEPS, random_state=0)
    return learner.fit(x[rows], kept[rows], sensitive_features=secret[rows]).transform(fresh)


def neighbours_kept(records, release):
    """The share of each record's ten nearest neighbours, by centred cosine, that stay so."""
    before, after = (
        NearestNeighbors(n_neighbors=10, metric="cosine").fit(x - x.mean(0)).kneighbors()[1]
        for x in (records, release)
    )
    return float((before[:, :, None] == after[:, None]).any(2).mean())


def compare(releases, score):
    for name, make in releases.items():
        start = time.process_time()
        release = make()
        seconds = round(time.process_time() - start, 1)
        show(name, **score(release), cpu_seconds=f"{seconds}")


def ours(x, kept, secret, fresh, **settings):
    model = Privatizer(accept_leak=1, **settings).fit(x, kept, sensitive_features=secret)
    print(f"  verdict: {model.evidence_.verdict}, leak at most {model.evidence_.leak_limit:.3f}")
    return model.transform(fresh)


def adult():
    known, fresh = (
        pd.read_csv(folder("SPLITS") / f"adult/{part}.csv") for part in ("fit", "fresh")
    )
    both = pd.get_dummies(pd.concat([known, fresh]).drop(columns=["income", "sex"])).astype(float)
    x, new = np.split(((both - both.mean()) / both.std()).to_numpy(), [len(known)])
    secret, new_secret = ((part["sex"] == "Male").to_numpy(float) for part in (known, fresh))
    kept = (known["income"] == ">50K").to_numpy(int)
    compare(
        {
            "raw rows": lambda: new,
            "LEACE": lambda: leace(x, secret, new),
            "CorrelationRemover": lambda: correlation_remover(x, secret, new, new_secret),
            "PrototypeRepresentationLearner": lambda: prototypes(x, kept, secret, new),
            "code": lambda: ours(known, "income", "sex", fresh),
            "code, retain 1": lambda: ours(known, "income", "sex", fresh, retain=1),
        },
        lambda release: referee(release, fresh, ["sex"], ["income", "age", "education_num"]),
    )


def fairface():
    splits = folder("SPLITS") / "fairface"
    x, new = (np.load(splits / f"{part}.npy").astype(float) for part in ("fit", "fresh"))
    known, fresh = (pd.read_csv(splits / f"{part}.csv") for part in ("fit", "fresh"))
    secret, new_secret = ((part["gender"] == "Male").to_numpy(float) for part in (known, fresh))
    compare(
        {
            "raw embeddings": lambda: new,
            "LEACE": lambda: leace(x, secret, new),
            "CorrelationRemover": lambda: correlation_remover(x, secret, new, new_secret),
            "wide": lambda: ours(x, None, known["gender"], new, method="wide"),
        },
        lambda r: referee(r, fresh, ["gender"]) | {"neighbours": neighbours_kept(new, r)},
    )


if __name__ == "__main__":
    need("YARDSTICKS", "SPLITS")
    for name in sys.argv[1:] or ["adult", "fairface"]:
        {"adult": adult, "fairface": fairface}[name]()
