"""The report says what the evidence says, and never more."""

from html.parser import HTMLParser

import numpy as np
import pytest

import privatizer
from privatizer.evidence.results import (
    ClassExposure,
    Evidence,
    HiddenEvidence,
    Interval,
    KeptEvidence,
    Reconstruction,
    RevealingCode,
)
from privatizer.evidence.verdict import decide, worst
from privatizer.report import pictures
from privatizer.report.page import notebook_view, render

HOSTILE = "<script>alert(1)</script>\"'><img src=x onerror=alert(2)>{{ 7*7 }}"


class Page(HTMLParser):
    """A page's tags, attribute names and visible text."""

    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.parts = set(), set(), []
        self.feed(html)
        self.text = " ".join("".join(self.parts).split())

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attrs)
        self.parts.append(" " if tag in ("td", "th", "dd") else "")

    def handle_data(self, data):
        if self.lasttag != "style":
            self.parts.append(data)


def around(value, margin=0.01):
    return Interval(value=value, low=value - margin, high=value + margin)


def hidden(attack=0.52, certified=0.53512, names=("Female", "Male"), **changes):
    fields = {
        "guess": 1 / len(names),
        "attack": attack,
        "low": attack - 0.01,
        "high": attack + 0.01,
        "certified": certified,
        "countable": certified is not None,
        "independent": [4000] * len(names),
        "attackers": {"boosted trees": around(attack), "linear": around(attack - 0.004)},
        "raw": around(0.861),
        "raw_attackers": {"linear": around(0.861)},
        "label_only": around(0.605),
        "classes": [ClassExposure(name=n, records=4000, exposure=around(0.52)) for n in names],
        "overlap": [[0.5, 0.3, 0.2], [0.4, 0.3, 0.3]],
        "most_revealing": RevealingCode(code=2, share=0.25, favours=names[1], belief=0.6),
    }
    return HiddenEvidence(**fields | changes)


def kept(**changes):
    fields = {"guess": 0.764, "accuracy": 0.858, "low": 0.851, "high": 0.865, "useful": True}
    fields |= {"auc": 0.88, "raw": 0.869, "raw_auc": 0.927, "label_only_auc": 0.813}
    return KeptEvidence(
        **fields | {"by_class": {"sex": {"Female": 0.908, "Male": 0.834}}} | changes
    )


def evidence(hide=None, **changes):
    hide = hide or {"sex": hidden()}
    for name, found in hide.items():
        found.verdict, found.reason = decide(name, found, 0.05, "records")
    fields = {"verdict": worst([found.verdict for found in hide.values()]), "max_leak": 0.05}
    fields |= {"hide": hide, "keep": {"income": kept()}, "records": 8000, "distinct_releases": 3}
    fields |= {"method": "code", "hashes": {"data": "ab" * 32}, "versions": {"torch": "2.6.0"}}
    return Evidence(**fields | changes)


def first_screen(found):
    return Page(render(found)).text.partition("The threat model")[0]


@pytest.mark.parametrize(
    ("secret", "verdict", "sentence"),
    [
        (hidden(), "certified", "no attacker can read sex from one release more than 5 percentage"),
        (hidden(certified=None), "unbroken", "no proof that a stronger one cannot."),
        (hidden(certified=0.58), "inconclusive", "does not settle whether the release hides sex"),
        (hidden(0.7, None), "leaks", "gives away too much about sex."),
    ],
)
def test_first_screen_states_the_verdict(secret, verdict, sentence):
    found = evidence({"sex": secret})
    text = first_screen(found)
    assert found.verdict == verdict and sentence in text and secret.reason in text
    assert ("no attacker can" in text.lower()) == (verdict == "certified")
    assert ("did not pass" in text) == (verdict in ("inconclusive", "leaks"))
    assert ("No proof." in text) == (secret.certified is None)
    assert ('<rect class="proved"' in render(found)) == (verdict == "certified")


def test_every_figure_is_shown_and_limits_are_rounded_outwards():
    secret = hidden(
        attackers={"linear": Interval(value=0.52, low=0.50999, high=0.53001)}, unknown=7
    )
    found = evidence(
        {"sex": secret},
        retained={"age": kept(accuracy=0.412, low=0.4, high=0.42, explained=0.33)},
        reconstruction=Reconstruction(similarity=0.456, baseline=0.321),
        notes=["A note."],
    )
    text = Page(render(found)).text
    for expected in (
        "raw records 86.1% Now: the best attacker tried 52.0%",
        "any attacker, proved limit 53.6%",
        "guessing, 50.0% the budget, 55.0%",
        "Linear 52.0% 50.9% to 53.1% 86.1% 85.1% to 87.1%",
        "label were sent 60.5%",
        "The release 85.8% 85.1% to 86.5% 0.880",
        "The raw records 86.9% 0.927 Only the predicted label 86.9% 0.813",
        "Male 83.4% Female 90.8%",
        "age 33.0% of its variance 41.2%",
        "“Male” from 50.0% to about 60.0%",
        "7 records the class is unknown",
        "The decoder’s images 0.456",
        "holds an estimator of the secret",
        "A note.",
        "ab" * 32,
        "torch 2.6.0",
    ):
        assert expected in text


def test_a_useless_release_is_no_success():
    found = evidence(useful=False, keep={"income": kept(useful=False)})
    assert found.verdict == "certified"
    assert "but the release is no more useful than guessing." in first_screen(found)
    assert "did not pass" in first_screen(found) and '<header class="useless">' in render(found)


def test_attacks_outside_the_verdict_reach_the_first_screen_when_they_succeed():
    repeated = {4: around(0.6), 16: around(0.7)}
    text = first_screen(evidence({"sex": hidden(pooled=around(0.8), repeated=repeated)}))
    assert "pooling one group’s records 80.0%" in text and "16 releases of one record 70.0%" in text
    quiet = evidence({"sex": hidden(pooled=around(0.53))})
    assert "53.0%" not in first_screen(quiet)
    assert "Pooling one group’s records 53.0%" in Page(render(quiet)).text


def test_the_worst_secret_comes_first():
    text = first_screen(evidence({"sex": hidden(), "age": hidden(0.7, 0.72)}))
    assert "too much about age." in text and text.index("Hidden age") < text.index("Hidden sex")


def test_one_exposed_class_among_a_thousand_is_shown():
    names = [f"person {i}" for i in range(1000)]
    shares = np.random.default_rng(0).dirichlet(np.full(256, 20), 1000)
    shares[700] = np.eye(256)[5]
    secret = hidden(0.02, 0.04, names, overlap=shares.tolist())
    for lucky in secret.classes[:50]:
        lucky.exposure = Interval(value=1, low=0.3, high=1)
    secret.classes[700].exposure, secret.classes[900].exposure = around(0.97), None
    html = render(evidence({"who": secret}))
    text = Page(html).text
    assert "Records person 700 97.0%" in text and "Stands out person 700" in text
    assert "may be fully exposed: person 900." in text
    assert "Of the other 987, the highest upper limit is 100.0%" in text
    assert len(html) < 250_000


def test_overlap_measures_the_distance_from_the_mean_class():
    drawn = pictures.overlap(hidden(names="abc", overlap=[[1, 0], [0, 0], [0.5, 0.5]]))
    assert [(h.name, h.excess) for h in drawn.histograms] == [("a", 0.25), ("c", 0.25)]
    assert drawn.histograms[0].whole == "M0.1 100v-100.0h0.8V100z"
    assert drawn.histograms[0].shared == "M0.1 100v-75.0h0.8V100z"


@pytest.mark.parametrize("view", [render, notebook_view])
def test_names_stay_text_and_the_page_loads_nothing(view):
    found = evidence(
        {HOSTILE: hidden(names=(HOSTILE + "a", HOSTILE + "b"))},
        keep={HOSTILE: kept(by_class={HOSTILE: {HOSTILE: 0.9}})},
        retained={HOSTILE: kept()},
        notes=[HOSTILE],
        figures={HOSTILE: 1},
        hashes={HOSTILE: HOSTILE},
        method=HOSTILE,
    )
    page = Page(view(found))
    assert f"Hidden {HOSTILE}" in page.text and f"Kept {HOSTILE}" in page.text
    assert not page.tags & {"script", "img", "link", "a", "iframe", "object"}
    assert not page.attributes & {"src", "href", "onerror"}
    assert "url(" not in view(found) and "@import" not in view(found)


def test_the_least_evidence_renders():
    bare = HiddenEvidence(guess=0.5, attack=0.5, low=0, high=1)
    found = Evidence(
        verdict="inconclusive", max_leak=0.05, hide={"s": bare}, records=9, distinct_releases=9
    )
    text = Page(render(found)).text
    assert "no control on raw records" in text and "No kept attribute" in text
    assert "None" not in text


def test_an_audit_writes_the_page_and_says_whose_word_the_proof_rests_on(tmp_path):
    rng = np.random.default_rng(0)
    release, secret = rng.integers(2, size=(2, 3000))
    found = privatizer.audit(
        release[:, None], sensitive_features={"s": secret}, unseen=True, output=tmp_path / "audit"
    )
    assert found.verdict == "certified"
    assert (tmp_path / "audit" / "report.html").read_text("utf-8") == render(found)
    assert "rests on the auditor’s word" in first_screen(found)
    assert "auditor" not in first_screen(evidence())
