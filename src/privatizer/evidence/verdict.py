"""From measurements to one of four verdicts, with its reason in plain words."""

import math

from privatizer.evidence.results import EXPOSED, OWN_ESTIMATOR, HiddenEvidence, Verdict

FEWEST_GROUPS = 50
"""Attackers' limits are not trusted for a class with fewer independent records."""
ORDER: list[Verdict] = ["certified", "unbroken", "inconclusive", "leaks"]


def decide(name: str, found: HiddenEvidence, budget: float, unit: str) -> tuple[Verdict, str]:
    """`unit` is what the independent things are called: records or groups."""
    allowed = found.guess + budget
    if found.low > allowed:
        return "leaks", (
            f"A fresh attacker reads {name} with {found.attack:.1%} balanced accuracy "
            f"(at least {found.low:.1%}); the budget allows {allowed:.1%}."
        )
    for group in found.classes:
        if group.exposure and group.exposure.low > exposure_limit(budget):
            return "leaks", (
                f"The class '{group.name}' of {name} is exposed: a fresh attacker tells it from "
                f"the rest with {group.exposure.value:.1%} balanced accuracy."
            )
    sizes = list(zip(found.independent, (group.name for group in found.classes), strict=True))
    if absent := [f"'{label}'" for size, label in sizes if not size]:
        return "inconclusive", (
            f"No {unit} of {listed(absent)} could be tested, so {name} may be fully exposed there. "
            "Add records of those classes, or merge them with others (--merge)."
        )
    if found.certified is not None and found.certified <= allowed:
        limit = exposure_limit(budget)
        if apart := [
            f"'{c.name}' ({c.records})" for c in found.classes if (c.counted or 0) > limit
        ]:
            return "inconclusive", (
                f"The mean leak of {name} is within the budget, but the few records of "
                f"{listed(apart)} stand apart from the rest, so those classes may be exposed. "
                "More of their records would settle it."
            )
        return "certified", (
            f"No attacker can read {name} with more than {rounded_up(found.certified):.1%} "
            f"balanced accuracy; guessing gives {found.guess:.1%}."
        )
    if found.countable and found.certified is None:
        return "inconclusive", (
            f"The release takes few values, so the leak of {name} can be proved and is not left to "
            "attackers. If the tool never saw these records and treats each alone, add --unseen."
        )
    if found.countable or found.high > allowed or min(found.independent) < FEWEST_GROUPS:
        return "inconclusive", _what_would_settle(name, found, budget, sizes, unit)
    if found.raw is not None and not _control_breaks(found, allowed):
        return "inconclusive", (
            f"The attackers do not read {name} from the raw records either, so their failure on "
            "the release shows nothing. Use more records, or the default method, which needs no "
            "attacker."
        )
    return "unbroken", (
        f"No fresh attacker reads {name} with more than {rounded_up(found.high):.1%} balanced "
        f"accuracy; guessing gives {found.guess:.1%}. This is a test, not a proof."
    )


def exposure_limit(budget: float) -> float:
    """How well an attacker may tell one class from the rest."""
    return max(EXPOSED, 0.5 + 2 * budget)


def worst(verdicts: list[Verdict]) -> Verdict:
    return max(verdicts, key=ORDER.index)


def rounded_up(share: float) -> float:
    """To a tenth of a percent. A limit is never shown lower than it is."""
    return math.ceil(share * 1000 - 1e-9) / 1000


def listed(names: list[str], most: int = 6) -> str:
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def _control_breaks(found: HiddenEvidence, allowed: float) -> bool:
    return any(
        score.low > allowed for name, score in found.raw_attackers.items() if name != OWN_ESTIMATOR
    )


def _what_would_settle(
    name: str, found: HiddenEvidence, budget: float, sizes: list[tuple[int, str]], unit: str
) -> str:
    limit, seen = found.leak_limit, max(0.0, found.attack - found.guess)
    text = (
        f"The leak of {name} is at most {rounded_up(limit):.3f}, and the budget is {budget:g}; "
        f"the best attacker found {seen:.3f}. "
    )
    smallest = min(sizes)[0]
    few = max(FEWEST_GROUPS, smallest + 1) if limit <= budget or seen >= budget else None
    if few is None:
        few = max(FEWEST_GROUPS, math.ceil(smallest * ((limit - seen) / (budget - seen)) ** 2) + 1)
    small = [f"'{label}' ({size:,})" for size, label in sorted(sizes) if size < few]
    text += f"Too few {unit} were tested of {listed(small)}. "
    if seen < budget:
        text += f"About {float(f'{few:.2g}'):,.0f} tested {unit} of each class would settle it"
    else:
        text += f"More {unit} would settle it"
    return text + (f", as would a budget of {rounded_up(limit):.3f}." if limit > budget else ".")
