"""Releases that reveal their secret, in ways that once looked safe. None may pass."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from PIL import Image
from samples import people, picture_folder, vectors

from privatizer import InputError, Privatizer, RefusedError, audit

SECRET = np.random.default_rng(0).integers(2, size=240)


def shades(folder, names, sizes=None, revealing=True):
    folder.mkdir()
    for i, name in enumerate(names):
        side = 8 if sizes is None else sizes[i]
        Image.new("L", (side, side), 200 * int(SECRET[i]) * revealing).save(folder / name)
    return folder


def audited(release, labels):
    return audit(release, sensitive_features="s", labels=labels, unseen=True, max_leak=0.2).verdict


def test_numbered_files_are_matched_by_name_or_refused(tmp_path):
    folder = shades(tmp_path / "r", [f"{i}.png" for i in range(240)])
    labels = pl.DataFrame({"id": range(240), "s": SECRET})
    assert audited(folder, labels) == audited(folder, labels.reverse()) == "leaks"
    with pytest.raises(InputError, match="ambiguous"):
        audited(folder, labels.drop("id"))


def test_labels_never_lead_out_of_the_audited_folder(tmp_path):
    shades(tmp_path / "originals", names := [f"{i:03}.png" for i in range(240)])
    release = shades(tmp_path / "release", names, revealing=False)
    pl.DataFrame({"path": [f"originals/{n}" for n in names], "s": SECRET}).write_csv(
        tmp_path / "l.csv"
    )
    assert audited(release, tmp_path / "l.csv") == "certified"


@pytest.mark.parametrize("where", ["name", "size"])
def test_what_a_file_shows_beside_its_pixels_is_attacked(tmp_path, where):
    names = [f"{i:03}_{s * (where == 'name')}.png" for i, s in enumerate(SECRET)]
    folder = shades(tmp_path / "r", names, 8 + SECRET * (where == "size"), revealing=False)
    assert audited(folder, pl.DataFrame({"s": SECRET})) == "leaks"


def test_a_secret_that_travels_beside_an_array_is_refused(tmp_path):
    np.savez(tmp_path / "r.npz", x=np.zeros((240, 2)), gender=SECRET)
    with pytest.raises(InputError, match="'gender'"):
        audited(tmp_path / "r.npz", pl.DataFrame({"s": SECRET}))


def test_labels_in_another_order_are_refused():
    table = pd.DataFrame({"id": range(240), "x": SECRET, "s": SECRET})
    shuffled = table.sample(frac=1, random_state=0)
    with pytest.raises(InputError, match="different orders"):
        audited(table[["id", "x"]], shuffled[["id", "s"]].reset_index(drop=True))
    with pytest.raises(InputError, match="another order"):
        Privatizer().fit(table[["x"]], table["x"], sensitive_features=shuffled["s"])


def test_na_among_region_codes_is_a_class_and_elsewhere_a_gap():
    index = np.arange(3000) % 3
    for names, verdict, unknown in (
        (["NA", "EU", "APAC"], "leaks", 0),
        (["NA", "male", "female"], "certified", 1000),
    ):
        secret = pl.Series("s", np.array(names)[index])
        evidence = audit((index == 0)[:, None] + 0, sensitive_features=secret, unseen=True)
        assert (evidence.verdict, evidence.hide["s"].unknown) == (verdict, unknown)
    assert "1,000 records have no s" in str(evidence)


def test_a_sentinel_value_does_not_blind_the_audit():
    rng = np.random.default_rng(0)
    secret = rng.integers(2, size=3000)
    x = np.where(rng.random(3000) < 0.05, 9_999_999_999, secret + 0.1 * rng.normal(size=3000))
    assert audit(x[:, None], sensitive_features=secret).verdict == "leaks"


def test_a_small_class_that_stands_apart_is_not_certified_or_cheaply_accepted():
    secret = np.repeat(np.arange(60), [8] + [60] * 59)
    evidence = audit(
        (secret == 0)[:, None], sensitive_features=pl.Series("subject", secret), unseen=True
    )
    assert not evidence.passed and "'0'" in evidence.hide["subject"].reason
    assert evidence.leak_limit >= 0.25


def test_camel_case_ids_are_people_and_not_quartiles():
    ids = pl.Series("SubjectID", np.arange(6000) % 200)
    evidence = audit(np.arange(6000)[:, None] % 2, sensitive_features=ids, unseen=True)
    assert len(evidence.hide["SubjectID"].classes) == 200


def test_the_order_of_an_audited_release_is_remarked_on():
    secret = np.repeat([0, 1], 500)
    assert "order" in audit(np.zeros((1000, 1)), sensitive_features=secret).notes[0]


def test_sorted_rows_are_refused_however_the_secret_is_spelled():
    table = people(1000)
    by_name = Privatizer(accept_leak=0.2).fit(table, "hired", sensitive_features="sex")
    by_value = Privatizer(accept_leak=0.2).fit(
        table, "hired", sensitive_features=table["sex"].to_numpy()
    )
    for model in (by_name, by_value):
        with pytest.raises(RefusedError, match="order"):
            model.transform(table.sort("sex").with_columns(pl.col("sex").str.head(1)))


def test_a_folder_leaves_shuffled_with_its_key(tmp_path):
    manifest = picture_folder(tmp_path / "in", 120)
    model = Privatizer(accept_leak=1, epochs=8, image_size=16).fit(
        manifest, "top", sensitive_features="red"
    )
    model.apply(tmp_path / "in/images", tmp_path / "r.npy")
    sources = pl.read_csv(tmp_path / "r.npy.key.csv")["source"]
    assert not sources.is_sorted()
    in_order = np.load(tmp_path / "r.npy")[sources.arg_sort()]
    assert np.array_equal(in_order, model.transform(tmp_path / "in/images"))


def test_a_synthetic_record_is_no_one_persons():
    rng = np.random.default_rng(0)
    persons, groups = 3 * rng.normal(size=(80, 20)), np.repeat(np.arange(80), 30)
    x = persons[groups] + rng.normal(0, 0.05, (2400, 20))
    model = Privatizer(same_space=True, retain=1, max_leak=0.4)
    table = model.fit(x, x[:, 0] > 0, sensitive_features=groups % 2, groups=groups).model_.table
    assert np.linalg.norm(table[:, None] - persons, axis=2).min() > 5


def test_a_feature_called_y_stays_an_input():
    x, kept, secret = vectors(200, width=3)
    for names in (["x", "y", "z"], [0, 1, 2]):
        model = Privatizer().fit(
            pd.DataFrame(x, columns=names), pd.Series(kept, name=None), sensitive_features=secret
        )
        assert len(model.model_.blueprint.inputs.columns) == 3
