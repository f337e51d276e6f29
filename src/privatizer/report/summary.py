"""The evidence in a few plain lines."""

from privatizer.data.writers import plain
from privatizer.evidence.results import Evidence, HiddenEvidence, KeptEvidence
from privatizer.evidence.verdict import rounded_up


def summary(evidence: Evidence) -> str:
    terms = f"budget {evidence.max_leak:g}, {evidence.confidence:.0%} confidence"
    lines = [f"Verdict: {evidence.verdict} ({terms})"]
    lines += [hidden.reason for hidden in evidence.hide.values()]
    if not evidence.useful:
        lines.append("The release is no more useful than guessing.")
    for name, hidden in evidence.hide.items():
        lines += ["", f"Hidden: {name} (balanced accuracy)", *_aligned(_hidden_rows(hidden))]
        if hidden.unknown:
            lines.append(f"  {hidden.unknown:,} records have no {name}, and are not covered.")
    for name, kept in evidence.keep.items():
        lines += ["", f"Kept: {name} (accuracy)", *_aligned(_kept_rows(kept))]
    if evidence.figures:
        lines += ["", *(f"{name}: {value:.4g}" for name, value in evidence.figures.items())]
    if evidence.notes:
        lines += ["", *evidence.notes]
    return plain("\n".join(lines))


def _hidden_rows(hidden: HiddenEvidence) -> dict[str, float | None]:
    return {
        "an attacker, before": hidden.raw.value if hidden.raw else None,
        "the best attacker tried, now": hidden.attack,
        "any attacker now, at most": None
        if hidden.certified is None
        else rounded_up(hidden.certified),
        "guessing": hidden.guess,
    }


def _kept_rows(kept: KeptEvidence) -> dict[str, float | None]:
    return {
        "from the raw records": kept.raw,
        "from the release": kept.accuracy,
        "guessing": kept.guess,
        "share of its variance kept": kept.explained,
    }


def _aligned(rows: dict[str, float | None]) -> list[str]:
    return [f"  {title:<30}{value:7.1%}" for title, value in rows.items() if value is not None]
