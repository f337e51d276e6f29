"""One process of a `torchrun` job. It records what it saw for test_faults.py."""

import json
import sys
from pathlib import Path

import torch
from samples import vectors

from privatizer import Privatizer, fitting
from privatizer.methods import adversarial
from privatizer.training import hardware

folder, seen = Path(sys.argv[1]), {"rows": []}
class_counts, total_penalty, train = (
    adversarial.class_counts,
    adversarial.total_penalty,
    fitting.train,
)


def counted(classes, size):
    seen["counts"] = class_counts(classes, size).tolist()
    return torch.tensor(seen["counts"])


def penalised(penalties, features, batch):
    seen["rows"] += batch.rows.tolist()
    return total_penalty(penalties, features, batch)


def trained(prepared, *rest):
    found = train(prepared, *rest)
    seen.setdefault("training", len(prepared.train))
    seen.setdefault("weights", []).append(found.stored.hashes)
    return found


adversarial.class_counts, adversarial.total_penalty, fitting.train = counted, penalised, trained
x, kept, secret = vectors(4000)
for method, epochs in (("adv-ppco", 1), ("code", 8)):
    Privatizer(method, epochs=epochs).fit(x, kept, sensitive_features=secret).save(folder / method)
(folder / f"rank{hardware.rank()}.json").write_text(json.dumps(seen))
