"""scikit-learn's conventions, and the containers that users bring."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
import torch
from samples import people, vectors
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks
from torch.utils.data import TensorDataset

from privatizer import Privatizer, RefusedError


class WithSecret(Privatizer):
    """scikit-learn's checks pass no secret, so this makes one up."""

    def fit(self, X, y=None):
        rows = X.shape[0] if hasattr(X, "shape") else len(np.asarray(X))
        return super().fit(X, y, sensitive_features=np.arange(rows) // 2 % 2)

    def fit_transform(self, X, y=None):
        return self.fit(X, y).transform(X)


@parametrize_with_checks([WithSecret(accept_leak=1, epochs=1)])
def test_estimator_checks(estimator, check):
    check(estimator)


def test_a_pipeline_routes_the_secret_and_names_the_features():
    table = people(10_000).to_pandas()
    x, y, secret = table.drop(columns=["hired", "sex"]), table["hired"], table["sex"]
    with sklearn.config_context(enable_metadata_routing=True):
        pipeline = clone(make_pipeline(Privatizer(), LogisticRegression()))
        pipeline.set_output(transform="pandas").fit(x, y, sensitive_features=secret)
        assert pipeline.score(x, y) > 0.85
    release = pipeline[0].transform(x.tail(5))
    assert release.columns.tolist() == ["hired=no", "hired=yes"]
    assert release.index.equals(x.tail(5).index)
    assert pipeline[0].feature_names_in_.tolist() == x.columns.tolist()
    assert isinstance(pipeline[0].set_output(transform="polars").transform(x), pl.DataFrame)
    assert "certified" in pipeline[0]._repr_mimebundle_()["text/html"].lower()


def test_fit_transform_refuses_training_rows_whose_order_leaks():
    x, kept, secret = vectors(6000)
    order = np.argsort(secret)
    with pytest.raises(RefusedError, match="order"):
        Privatizer().fit_transform(x[order], kept[order], sensitive_features=secret[order])


def test_arrays_tensors_and_datasets_give_the_same_model():
    x, kept, secret = vectors(500)
    tensors = [torch.tensor(a) for a in (x, kept, secret)]
    models = [
        Privatizer(accept_leak=1).fit(x, kept, sensitive_features=secret),
        Privatizer(accept_leak=1).fit(*tensors[:2], sensitive_features=tensors[2]),
        Privatizer(accept_leak=1).fit(TensorDataset(*tensors)),
    ]
    assert len({model.stored_.weights for model in models}) == 1
    release = models[0].transform(x)
    assert np.array_equal(models[2].transform(TensorDataset(tensors[0])), release)
    assert np.array_equal(pickle.loads(pickle.dumps(models[0])).transform(tensors[0]), release)
    assert np.array_equal(models[0].predict(release), models[0].predict(x))


def test_pandas_and_polars_give_the_same_model():
    table = people(500)
    models = [
        Privatizer().fit(frame, "hired", sensitive_features="sex")
        for frame in (table, pd.DataFrame(table.to_dict(as_series=False)))
    ]
    assert models[0].stored_.weights == models[1].stored_.weights
