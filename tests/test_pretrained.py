"""Pretrained backbones. The models are downloaded from huggingface.co on first use."""

import numpy as np
import polars as pl
import pytest
from samples import pictures

from privatizer import InputError, Privatizer
from privatizer.data import pretrained

IMAGES, TEXTS = "facebook/dinov2-small", "sentence-transformers/all-MiniLM-L6-v2"


@pytest.fixture(autouse=True)
def private_cache(tmp_path, monkeypatch):
    pytest.importorskip("transformers")
    monkeypatch.setattr(pretrained, "cache_folder", lambda: tmp_path / "cache")


def test_images_are_embedded_once_and_the_model_reloads(tmp_path, monkeypatch):
    x, kept, secret = pictures(300, side=28)
    model = Privatizer(backbone=IMAGES, max_leak=0.3).fit(x, kept, sensitive_features=secret)
    assert model.evidence_.verdict == "certified" and model.evidence_.keep["y"].accuracy > 0.85
    model.save(tmp_path / "m")
    assert np.array_equal(Privatizer.load(tmp_path / "m").transform(x[:9]), model.transform(x[:9]))
    monkeypatch.setattr(pretrained.ImageEmbedder, "forward", None)
    again = Privatizer(backbone=IMAGES, max_leak=0.3).fit(x, kept, sensitive_features=secret)
    assert again.stored_.weights == model.stored_.weights


def reviews(count):
    rng = np.random.default_rng(0)
    happy, woman = rng.integers(2, size=(2, count))
    things = rng.choice(["kettle", "lamp", "chair", "phone", "coat", "bike"], count)
    texts = [
        f"My {['wife', 'husband'][w]} and I {['hate', 'love'][h]} this {thing} after {i} days"
        for i, (h, w, thing) in enumerate(zip(happy, woman, things, strict=True))
    ]
    return pl.DataFrame(
        {"review": texts, "happy": happy, "woman": woman, "price": rng.random(count)}
    )


@pytest.mark.parametrize("dropped", [[], ["price"]])
def test_a_text_column_is_embedded_beside_the_others(dropped):
    table = reviews(300).drop(dropped)
    model = Privatizer(backbone=TEXTS, max_leak=0.3).fit(table, "happy", sensitive_features="woman")
    assert model.evidence_.verdict == "certified" and model.evidence_.hide["woman"].raw.value > 0.9
    assert (model.predict(table.head(50)) == table["happy"][:50].to_numpy()).mean() > 0.9
    assert b"kettle" not in model.stored_.manifest


def test_a_local_folder_works_until_its_weights_change(tmp_path):
    import transformers

    config = transformers.Dinov2Config(hidden_size=24, num_hidden_layers=1, num_attention_heads=2)
    transformers.Dinov2Model(config).save_pretrained(tmp_path / "net")
    (tmp_path / "net/preprocessor_config.json").write_text("{}")
    x, kept, secret = pictures(100, side=28)
    model = Privatizer(backbone=tmp_path / "net", accept_leak=1).fit(
        x, kept, sensitive_features=secret
    )
    assert len(model.transform(x)) == 100
    transformers.Dinov2Model(config).save_pretrained(tmp_path / "net")
    pretrained._load.cache_clear()
    pretrained._hash.cache_clear()
    with pytest.raises(InputError, match="not those that this model was fitted on"):
        model.transform(x)


def test_a_text_model_is_refused_for_images():
    x, kept, secret = pictures(50)
    with pytest.raises(InputError, match="does not take images"):
        Privatizer(backbone=TEXTS).fit(x, kept, sensitive_features=secret)
