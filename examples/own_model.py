"""Build the privatizer on your own PyTorch module, save it, and load it again.

Usage: python examples/own_model.py OUT
"""

import sys
from pathlib import Path

import torch
from torch import nn

from privatizer import Privatizer


def my_module() -> nn.Module:
    """Any module from a batch of records to a batch of features. It may be trained already."""
    return nn.Sequential(nn.Conv1d(2, 16, 5), nn.ReLU(), nn.AdaptiveAvgPool1d(1), nn.Flatten())


# Windows from a two-channel sensor. Activity sets their frequency, and the wearer their offset.
torch.manual_seed(0)
running, left_handed = torch.randint(2, (2, 4000))
phase = torch.arange(32) * (0.3 + 0.6 * running[:, None, None]) + 6.3 * torch.rand(4000, 2, 1)
windows = phase.sin() + 0.5 * left_handed[:, None, None] + 0.3 * torch.randn(4000, 2, 32)

privatizer = Privatizer(backbone=my_module(), max_leak=0.1)
privatizer.fit(windows[500:], running[500:], sensitive_features={"handedness": left_handed[500:]})
print(privatizer.evidence_)

# A saved model holds weights and no code, so loading takes a module of the same build.
folder = Path(sys.argv[1])
privatizer.save(folder)
loaded = Privatizer.load(folder, backbone=my_module())
accuracy = (loaded.predict(windows[:500]) == running[:500].numpy()).mean()
print(f"\nActivity from the release of 500 fresh windows: {accuracy:.1%}")
