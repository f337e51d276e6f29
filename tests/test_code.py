"""The default method, through the Python interface."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from samples import crowds, people, pictures, vectors
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from torch import nn

from privatizer import InputError, Privatizer, RefusedError, audit
from privatizer.theory import PAPER_MIXTURE

INPUTS = ["age", "score", "height", "job"]
CHANCE_MISS = 0.07
"""A few fits in a hundred end just over the budget, and rounding can decide which."""


@pytest.fixture(scope="module")
def fitted():
    return Privatizer().fit(people(12_000), "hired", sensitive_features="sex")


def test_it_is_certified_and_fresh_records_bear_that_out(fitted):
    evidence, fresh = fitted.evidence_, people(30_000, seed=1)
    assert evidence.verdict == "certified" and evidence.hide["sex"].raw.value > 0.85
    checked = audit(fitted.transform(fresh), fresh["hired"], sensitive_features=fresh["sex"])
    assert checked.hide["sex"].low <= evidence.hide["sex"].certified <= 0.55
    assert checked.keep["hired"].accuracy == pytest.approx(
        evidence.keep["hired"].accuracy, abs=0.02
    )
    assert checked.keep["hired"].accuracy > 0.85
    assert checked.hide["sex"].label_only.low > 0.56  # so the filter had work to do


def test_the_release_is_a_row_of_the_table_alone_or_in_a_batch(fitted):
    fresh = people(60, seed=2).select(INPUTS)
    together = fitted.transform(fresh)
    assert np.array_equal(together, np.vstack([fitted.transform(fresh[i]) for i in range(60)]))
    assert set(map(bytes, together)) <= set(map(bytes, fitted.model_.table))
    assert fitted.get_feature_names_out().tolist() == ["hired=no", "hired=yes"]


def test_the_seed_alone_decides_the_model_and_the_callers_generator_is_left_alone():
    state = torch.get_rng_state()
    weights = [
        Privatizer(random_state=seed)
        .fit(people(600), "hired", sensitive_features="sex")
        .stored_.weights
        for seed in (3, 3, 4)
    ]
    assert weights[0] == weights[1] != weights[2]
    assert torch.equal(state, torch.get_rng_state())


def test_it_finds_the_release_that_no_linear_map_can():
    x, kept, secret = PAPER_MIXTURE.sample(12_000, np.random.default_rng(0))
    evidence = Privatizer().fit(x, kept, sensitive_features=secret).evidence_
    assert evidence.verdict == "certified" and evidence.keep["y"].accuracy > 0.935


def test_it_splits_crowds_whose_estimates_are_certain():
    """Their label leaks 0.3. An error removes as much leak, so accuracy ≤ 0.7 + leak."""
    x, kept, secret = crowds(10_000)
    model = Privatizer(max_leak=0.1, accept_leak=0.15).fit(x, kept, sensitive_features=secret)
    x, kept, secret = crowds(30_000, seed=1)
    release = model.transform(x)
    assert audit(release, sensitive_features=secret).hide["sensitive_feature"].attack < 0.6
    assert np.mean(model.predict(x) == kept) > 0.72
    assert np.array_equal(release[:40], np.vstack([model.transform(row[None]) for row in x[:40]]))


def test_a_rare_label_keeps_its_ranking():
    def draw(count, seed):
        x, _, secret = vectors(count, seed=seed)
        risk = 1 / (1 + np.exp(5.3 - x[:, 2]))
        return x, np.random.default_rng(seed + 9).random(count) < risk, secret

    x, rare, secret = draw(30_000, 0)
    model = Privatizer(accept_leak=CHANCE_MISS).fit(x, rare, sensitive_features=secret)
    x, rare, _ = draw(100_000, 1)
    assert rare.mean() < 0.01
    assert roc_auc_score(rare, model.predict_proba(x)[:, 1]) > roc_auc_score(rare, x[:, 2]) - 0.07


def test_a_task_that_is_the_secret_is_never_both_safe_and_accurate():
    x, _, secret = vectors(8000)
    evidence = Privatizer().fit(x, secret, sensitive_features=secret).evidence_
    assert not evidence.passed or evidence.keep["y"].accuracy < 0.57


def test_rows_sorted_by_the_secret_are_refused(fitted):
    with pytest.raises(RefusedError, match="order"):
        fitted.transform(people(2000, seed=3).sort("sex"))


def test_rows_of_another_population_are_refused_if_they_breach(fitted):
    shifted = people(2000, seed=3).with_columns(pl.col("score") + 25 * (pl.col("sex") == "male"))
    with pytest.raises(RefusedError, match="these very rows"):
        fitted.transform(shifted)


def test_a_model_that_did_not_pass_needs_its_leak_accepted():
    table = people(400)
    model = Privatizer().fit(table, "hired", sensitive_features="sex")
    limit = model.evidence_.leak_limit
    assert model.evidence_.verdict == "inconclusive" and limit > 0.05
    for accepted in (None, limit - 0.01):
        with pytest.raises(RefusedError, match="accept-leak"):
            model.set_params(accept_leak=accepted).transform(table)
    assert model.set_params(accept_leak=limit).transform(table).shape == (400, 2)


def test_several_kept_attributes_and_secrets_of_both_kinds():
    table = people(16_000).with_columns(wage=pl.col("score") * 3 + 1, years=pl.col("age") + 0.5)
    model = Privatizer(combine=True, bins={"years": [40]}, max_leak=0.07)
    evidence = model.fit(table, ["hired", "wage"], sensitive_features=["sex", "years"]).evidence_
    assert evidence.verdict == "certified" and list(evidence.hide) == [
        "sex",
        "years",
        "sex & years",
    ]
    assert evidence.keep["wage"].explained > 0.75
    predicted = model.predict(table.head(500).select(INPUTS))
    assert np.corrcoef(predicted[:, 1].astype(float), table["wage"][:500])[0, 1] > 0.85


def test_retain_keeps_columns_that_nobody_named(fitted):
    model = Privatizer(retain=1, accept_leak=CHANCE_MISS)
    model.fit(people(20_000).drop("hired"), sensitive_features="sex")
    evidence, fresh = model.evidence_, people(2000, seed=1)
    assert (
        evidence.hide["sex"].certified < 0.5 + CHANCE_MISS
        and evidence.retained["age"].accuracy > 0.5
    )
    assert evidence.distinct_releases == evidence.figures["Codes"] > 8
    release = pl.DataFrame(model.transform(fresh), list(model.get_feature_names_out()))
    assert np.abs(release["age"] - fresh["age"]).mean() < 8


def test_a_same_space_table_suits_a_service_that_the_fit_never_saw():
    table, fresh = (
        people(n, seed).to_pandas().astype({"job": "category"})
        for n, seed in ((12_000, 0), (3000, 1))
    )
    model = Privatizer(same_space=True).fit(table, "hired", sensitive_features="sex")
    release = model.transform(fresh)
    assert model.evidence_.verdict == "certified"
    assert release.dtypes.to_dict() == fresh[INPUTS].dtypes.to_dict()
    assert release.drop_duplicates().merge(table[INPUTS]).empty
    service = HistGradientBoostingClassifier().fit(table[INPUTS], table["hired"])
    assert service.score(release, fresh["hired"]) > 0.85
    assert (model.serve(release)["hired"].to_numpy() == model.predict(fresh)).all()


def test_same_space_arrays_keep_their_shape():
    x, kept, secret = vectors(8000)
    release = Privatizer(same_space=True).fit(x, kept, sensitive_features=secret).transform(x)
    assert release.shape == x.shape and not set(map(bytes, release)) & set(map(bytes, x))
    assert LogisticRegression().fit(x, kept).score(release, kept) > 0.95


def test_images_and_sequences_get_a_backbone_that_learns_them():
    x, kept, secret = pictures(600)
    images = Privatizer(max_leak=0.2, epochs=4, image_size=16).fit(
        x, kept, sensitive_features=secret
    )
    rng = np.random.default_rng(0)
    waves = np.sin(np.arange(32) * (0.4 + kept[:, None, None]) + 6 * rng.random((600, 2, 1)))
    waves = waves * (1 + secret[:, None, None]) + rng.normal(0, 0.2, waves.shape)
    sequences = Privatizer(max_leak=0.2, epochs=4).fit(waves, kept, sensitive_features=secret)
    for model in (images, sequences):
        assert model.evidence_.verdict == "certified" and model.evidence_.keep["y"].accuracy > 0.9


def test_the_users_module_is_copied_and_needed_for_loading(tmp_path):
    x, kept, secret = vectors(6000)
    module = nn.Sequential(nn.Linear(6, 16), nn.ReLU())
    before = module[0].weight.clone()
    model = Privatizer(backbone=module, accept_leak=1).fit(x, kept, sensitive_features=secret)
    assert torch.equal(module[0].weight, before)
    model.save(tmp_path / "m")
    with pytest.raises(InputError, match="backbone=module"):
        Privatizer.load(tmp_path / "m")
    with pytest.raises(InputError, match="do not fit"):
        Privatizer.load(tmp_path / "m", backbone=nn.Sequential(nn.Linear(6, 8), nn.ReLU()))
    same = nn.Sequential(nn.Linear(6, 16), nn.ReLU())
    loaded = Privatizer.load(tmp_path / "m", backbone=same, accept_leak=1)
    assert np.array_equal(loaded.transform(x), model.transform(x))


class TestCasesThatTripSimilarTools:
    def fit(self, x, y, secret, **parameters):
        return Privatizer(accept_leak=1, **parameters).fit(x, y, sensitive_features=secret)

    def test_labels_coded_1_and_2(self):
        x, kept, secret = vectors(1000)
        assert (self.fit(x, kept + 1, secret).predict(x) == kept + 1).mean() > 0.9

    def test_four_classes_in_a_one_column_frame(self):
        x, kept, secret = vectors(2000)
        y = pd.DataFrame({"grade": np.array(list("abcd"))[2 * kept + (x[:, 2] > 0)]})
        assert (self.fit(x, y, secret).predict(x) == y["grade"]).mean() > 0.85

    def test_secrets_as_strings_booleans_and_categoricals(self):
        x, kept, secret = vectors(600)
        spellings = np.where(secret, "b", "a"), secret == 1, pd.Series(secret, dtype="category")
        releases = [self.fit(x, kept, s).transform(x) for s in spellings]
        assert np.array_equal(releases[0], releases[1]) and np.array_equal(releases[0], releases[2])

    def test_a_tiny_minority_is_inconclusive_and_named(self):
        x, kept, _ = vectors(5000)
        evidence = self.fit(x, kept, np.where(np.arange(5000) < 10, "few", "many")).evidence_
        assert evidence.verdict == "inconclusive" and evidence.keep["y"].accuracy > 0.93
        assert "'few'" in evidence.hide["sensitive_feature"].reason

    def test_merging_small_classes_makes_the_proof_possible(self):
        x, kept, secret = vectors(8000)
        names = pl.Series("s", np.where(np.arange(8000) < 10, "c", np.where(secret, "a", "b")))
        assert self.fit(x, kept, names, merge={"s": [["b", "C"]]}).evidence_.verdict == "certified"

    def test_more_columns_than_rows(self):
        x, kept, secret = vectors(100, width=300)
        assert self.fit(pd.DataFrame(x), kept, secret).evidence_.verdict == "inconclusive"

    @pytest.mark.parametrize("change", [np.float16, lambda x: 10 * x + np.float32(1e6)])
    def test_half_precision_and_large_offsets(self, change):
        x, kept, secret = vectors(1500)
        assert self.fit(change(x), kept, secret).evidence_.keep["y"].accuracy > 0.93

    def test_one_column_where_six_were_fitted(self):
        x, kept, secret = vectors(300)
        with pytest.raises(InputError, match="1 features, but Privatizer is expecting 6"):
            self.fit(x, kept, secret).transform(x[:, :1])

    def test_nine_in_ten_secrets_missing(self):
        x, kept, secret = vectors(10_000)
        evidence = self.fit(
            x, kept, np.where(np.arange(10_000) % 10, np.nan, secret), max_leak=0.12
        ).evidence_
        assert (
            evidence.verdict == "certified" and evidence.hide["sensitive_feature"].unknown == 9000
        )

    def test_equal_means_and_different_variances(self):
        rng = np.random.default_rng(0)
        secret = rng.integers(2, size=12_000)
        x = rng.normal(size=(12_000, 2)) * (1 + 2 * secret[:, None])
        evidence = self.fit(x, x[:, 0] > 0, secret).evidence_
        assert evidence.hide["sensitive_feature"].raw.value > 0.75
        assert evidence.verdict == "certified" and evidence.keep["y"].accuracy > 0.95

    def test_a_copy_of_the_secret_and_an_id_are_left_out(self):
        table = people(500).with_columns(g=pl.col("sex") == "male", id=pl.int_range(500))
        model = self.fit(table, "hired", "sex")
        assert [column.name for column in model.model_.blueprint.inputs.columns] == INPUTS
        assert sum("is not an input" in note for note in model.evidence_.notes) == 2
