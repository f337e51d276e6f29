"""`report.html`: the evidence for a privacy officer, as one page with no script and no links."""

import math
from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from privatizer.data.writers import plain
from privatizer.evidence.results import Evidence
from privatizer.evidence.verdict import ORDER, exposure_limit, listed, rounded_up
from privatizer.report import pictures


def render(evidence: Evidence) -> str:
    """The whole page."""
    return _filled("page.html", evidence)


def notebook_view(evidence: Evidence) -> str:
    """The page's first screen, with styles that do not reach the notebook around it."""
    return _filled("notebook.html", evidence)


def _filled(template: str, evidence: Evidence) -> str:
    worst_first = sorted(evidence.hide.items(), key=lambda pair: -ORDER.index(pair[1].verdict))
    return _environment().get_template(template).render(evidence=evidence, secrets=worst_first)


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: value if isinstance(value, Markup) else plain(str(value)),
    )
    environment.globals.update(pictures=pictures, exposure_limit=exposure_limit)
    environment.filters.update(
        listed=listed,
        thousands="{:,}".format,
        percent="{:.1%}".format,
        at_most=lambda share: f"{rounded_up(share):.1%}",
        at_least=lambda share: f"{math.floor(share * 1000 + 1e-9) / 1000:.1%}",
        points=lambda share: f"{100 * share:g}",
        position=lambda share: f"{min(1, max(0, share)):.2%}",
        score=lambda value: "–" if value is None else f"{value:.3f}",
    )
    return environment
