"""Would a bound through an unbiased squared distance certify more codes than the certificate?

For two classes with code shares p and q and fixed weights w, the leak is at most √D / 4, where
D = Σ (p − q)² / w. D has an unbiased estimate, whose variance is at most about
8 D / n + 8 K / n² when p, q and w are alike. Cantelli's inequality turns that into a limit. This
takes that variance as known, which flatters the distance bound, and compares both on no leak.
"""

import numpy as np
from scipy.optimize import brentq

from privatizer.evidence.certificate import Counts

RISK, TRIALS = 0.05, 200


def distance_leak(table):
    n, codes = table[0].sum(), table.shape[1]
    same = (table * (table - 1)).sum() / (n * (n - 1))
    estimate = max(0, codes * (same - 2 * table[0] @ table[1] / n**2))

    def gap(distance):
        return distance - estimate - np.sqrt((1 / RISK - 1) * 8 * (distance / n + codes / n**2))

    return np.sqrt(brentq(gap, estimate, 1e3)) / 4


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    print("records a class, codes: certificate, distance bound (leak stated 95 times in 100)")
    for records in (1000, 4000, 16_000, 64_000):
        for codes in (4, 16, 64, 256, 1024):
            tables = rng.multinomial(records, np.full(codes, 1 / codes), (TRIALS, 2)).astype(float)
            leaks = [(Counts(t).bound(RISK) - 0.5, distance_leak(t)) for t in tables]
            print(f"{records:>6}, {codes:>4}: {np.quantile(leaks, 0.95, axis=0).round(3)}")
