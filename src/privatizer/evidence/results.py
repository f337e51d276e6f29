"""The evidence, as `evidence.json` holds it. Hidden attributes get balanced accuracies."""

from typing import Literal

from pydantic import BaseModel

from privatizer.settings import CONFIDENCE

Verdict = Literal["certified", "unbroken", "inconclusive", "leaks"]
EXIT_CODES: dict[Verdict, int] = {"certified": 0, "unbroken": 0, "inconclusive": 3, "leaks": 1}
EXPOSED = 0.75
"""Telling one class from the rest this well is a leak, whatever the mean over classes."""
OWN_ESTIMATOR = "the privatizer's own estimator"


class Interval(BaseModel):
    """A measured value with its one-sided confidence limits."""

    value: float
    low: float
    high: float


class ClassExposure(BaseModel):
    name: str
    records: int
    exposure: Interval | None = None
    """How well the best attacker tells this class from the rest; 0.5 is guessing."""
    counted: float | None = None
    """The same by counting all the records, which errs on the high side for a small class."""


class RevealingCode(BaseModel):
    """The release that most raises an attacker's belief in one class, from even odds."""

    code: int
    share: float
    favours: str
    belief: float


class HiddenEvidence(BaseModel):
    guess: float
    attack: float
    """The best fresh attacker; `low` and `high` allow for having picked it."""
    low: float
    high: float
    certified: float | None = None
    """No attacker at all exceeds this."""
    verdict: Verdict = "inconclusive"
    reason: str = ""
    countable: bool = False
    independent: list[int] = []
    """The independent records, or groups, of each class."""
    unknown: int = 0
    """Records whose class is not known. They are not evidence."""
    attackers: dict[str, Interval] = {}
    raw: Interval | None = None
    """The control: the best attacker on the raw records."""
    raw_attackers: dict[str, Interval] = {}
    label_only: Interval | None = None
    """The attacker who is sent only the predicted labels."""
    pooled: Interval | None = None
    """The attacker who pools all the records of one group."""
    repeated: dict[int, Interval] = {}
    """The attacker who averages so many noisy releases of one record."""
    classes: list[ClassExposure] = []
    most_revealing: RevealingCode | None = None
    overlap: list[list[float]] = []
    """Classes × bins: each class's share of each code, or of each bin of the attacker's score."""

    @property
    def leak_limit(self) -> float:
        """The smallest budget that covers the proved leak (or, lacking a proof, the attackers'
        upper limit) and the most exposed class."""
        limit = self.high if self.certified is None else max(self.certified, self.low)
        exposures = [max(c.counted or 0, c.exposure.low if c.exposure else 0) for c in self.classes]
        exposed = [(exposure - 0.5) / 2 for exposure in exposures if exposure > EXPOSED]
        return max([limit - self.guess, *exposed])


class KeptEvidence(BaseModel):
    guess: float
    """The accuracy of always naming the largest class."""
    accuracy: float
    low: float
    high: float
    auc: float | None = None
    useful: bool
    """Whether accuracy or ranking beats guessing by more than chance."""
    explained: float | None = None
    """For a number, whose accuracy is that of its bin: the share of its variance that is kept."""
    raw: float | None = None
    raw_auc: float | None = None
    label_only_auc: float | None = None
    by_class: dict[str, dict[str, float]] = {}
    """The accuracy within each class of each hidden attribute."""


class Reconstruction(BaseModel):
    """A fresh decoder's structural similarity to the inputs, beside that of the mean image."""

    similarity: float
    baseline: float


class Evidence(BaseModel):
    verdict: Verdict
    max_leak: float
    confidence: float = CONFIDENCE
    hide: dict[str, HiddenEvidence]
    keep: dict[str, KeptEvidence] = {}
    retained: dict[str, KeptEvidence] = {}
    """How well each input column can be read from the release."""
    useful: bool = True
    records: int
    """How many records the evidence rests on."""
    groups: int | None = None
    distinct_releases: int
    method: str | None = None
    figures: dict[str, float] = {}
    """What the method chose or measured for itself."""
    reconstruction: Reconstruction | None = None
    notes: list[str] = []
    hashes: dict[str, str] = {}
    versions: dict[str, str] = {}

    @property
    def exit_code(self) -> int:
        return EXIT_CODES[self.verdict] or (0 if self.useful else 3)

    @property
    def passed(self) -> bool:
        return self.exit_code == 0

    @property
    def leak_limit(self) -> float:
        return max(hidden.leak_limit for hidden in self.hide.values())

    def __str__(self) -> str:
        from privatizer.report.summary import summary

        return summary(self)

    def _repr_html_(self) -> str:
        from privatizer.report.page import notebook_view

        return notebook_view(self)
