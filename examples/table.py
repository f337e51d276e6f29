"""Keep income and hide sex in a table, then release rows that the privatizer never saw.

Usage: python examples/table.py
"""

import polars as pl

from privatizer import Privatizer
from privatizer.datasets import ADULT

table = pl.read_parquet(ADULT)
known, fresh = table[:-5000], table[-5000:]

privatizer = Privatizer(max_leak=0.05).fit(known, "income", sensitive_features="sex")
print(privatizer.evidence_)

# The sender's side needs neither of the two columns.
release = privatizer.transform(fresh.drop("income", "sex"))

# The service's side sees only the release.
accuracy = (privatizer.serve(release)["income"] == fresh["income"]).mean()
print(f"\nIncome from the release of {len(fresh):,} fresh rows: {accuracy:.1%}")
