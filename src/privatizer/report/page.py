"""`report.html`."""

from html import escape

from privatizer.evidence.results import Evidence


def notebook_view(evidence: Evidence) -> str:
    return f"<pre>{escape(str(evidence))}</pre>"


def render(evidence: Evidence) -> str:
    return f"<!doctype html><meta charset='utf-8'><title>Privacy report</title>{notebook_view(evidence)}"
