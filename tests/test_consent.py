import numpy as np
import polars as pl
import pytest
from samples import portraits
from sklearn.neighbors import NearestCentroid

from privatizer import InputError, Privatizer
from privatizer.data.consent import split_identity


def people(count, seed=0):
    rng = np.random.default_rng(seed)
    who = rng.integers(5, size=count)
    x = 6 * np.eye(5)[who] + rng.normal(size=(count, 5))
    return pl.DataFrame(x).with_columns(person=np.array(["ann", "bo", "cy", "di", "ed"])[who])


def test_the_listed_are_recognised_and_the_rest_are_certified_hidden(run, tmp_path):
    people(6000).write_csv(tmp_path / "fit.csv")
    options = "--hide", "person", "--consent", "ann, bo", "--max-leak", 0.1
    assert run("fit", tmp_path / "fit.csv", *options, "-o", tmp_path / "m").code == 0
    model, fresh = Privatizer.load(tmp_path / "m"), people(1000, seed=1)
    hidden, kept = model.evidence_.hide["person"], model.evidence_.keep["consenting person"]
    assert hidden.guess == pytest.approx(1 / 3)
    assert hidden.certified < 0.38 and hidden.raw.value > 0.95
    assert kept.guess == pytest.approx(0.6, abs=0.03) and kept.accuracy > 0.99
    # `fresh` names everyone, so the breach check sees the listed too, and must let them pass.
    expected = [p if p in ("ann", "bo") else "someone else" for p in fresh["person"]]
    assert np.mean(model.predict(fresh) == expected) > 0.99


def test_numbers_name_people_and_a_gap_is_nobody():
    kept, hidden = split_identity(pl.Series("id", [7, 8, None, 9, 7]), ["7"])
    assert kept.to_list() == ["7", "someone else", None, "someone else", "7"]
    assert hidden.to_list() == [None, 8, None, 9, None]


@pytest.mark.parametrize(
    ("consent", "message"),
    [(["zed"], "'zed', who is not in 'person'"), (["ann", "bo", "cy", "di"], "fewer than two")],
)
def test_a_list_that_cannot_work_is_refused(consent, message):
    with pytest.raises(InputError, match=message):
        Privatizer(consent=consent).fit(people(100), sensitive_features="person")


def test_the_filter_passes_the_faces_of_the_listed_and_hides_the_rest(monkeypatch):
    monkeypatch.setattr("privatizer.methods.estimation.FEWEST_STEPS", 1)
    who = np.tile([*range(3)] * 3 + [*range(3, 19)], 24)
    model = Privatizer(
        "filter", consent=[0, 1, 2], nats=0.3, width=4, epochs=20, image_size=16, accept_leak=1
    )
    model.fit(portraits(who, 16), sensitive_features=np.char.mod("%d", who))
    known, fresh = portraits(who, 16), portraits(who, 16, seed=1)
    service = NearestCentroid().fit(known.reshape(len(who), -1), who)
    raw, filtered = (
        service.predict(x.reshape(len(who), -1)) == who for x in (fresh, model.transform(fresh))
    )
    assert raw.mean() > 0.95
    assert filtered[who < 3].mean() > 0.6 and filtered[who >= 3].mean() < 0.3
