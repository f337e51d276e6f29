"""`Privatizer`: split, train, judge, and then release only what the evidence supports."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import polars as pl
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted
from torch import nn

from privatizer import fitting, progress, releasing
from privatizer.data import cells
from privatizer.data.columns import TableSpec
from privatizer.data.images import list_images
from privatizer.data.roles import Bins, Roles, assign
from privatizer.data.sources import Source, open_source, stream_source
from privatizer.errors import InputError, RefusedError
from privatizer.evidence.results import Evidence
from privatizer.evidence.verdict import rounded_up
from privatizer.model import storage
from privatizer.model.export import export
from privatizer.model.fitted import Model
from privatizer.preparation import Prepared, prepare
from privatizer.report.page import render
from privatizer.settings import Settings
from privatizer.training import hardware
from privatizer.training.loop import Trainer

PathLike = str | Path


class Privatizer(TransformerMixin, BaseEstimator):
    """A filter that keeps `y`, hides `sensitive_features`, and comes with evidence of its leak.

    Records may be a pandas or Polars frame, a NumPy array, a tensor, a PyTorch `Dataset`, or the
    path of anything that the command line takes.

    Parameters
    ----------
    method
        `code` is certified against every attacker. docs/methods.md describes the others.
    max_leak
        The largest acceptable leak: an attacker's balanced accuracy minus guessing.
    retain
        How much the rest of the record counts beside the kept attributes (`code`).
    same_space
        Release synthetic records like the input, for a service that cannot change (`code`).
    width
        The width of the release (`wide`). By default it is that of the input.
    backbone
        The name or folder of a pretrained model, or your own module. A module is copied.
    service
        Your existing service, as a module or the path of an ONNX file (`filter`).
    image_size
        Images are stretched to a square with this side.
    weight, nats, epochs, class_weights
        The papers' λ, the filter's budget k, the length of training, and whether a cross-entropy
        adversary weighs classes evenly.
    ignore
        Columns that must not be inputs.
    bins
        For numeric attributes: `{"age": 5}`, `{"age": [30, 50]}` or `{"subject": "classes"}`.
    merge
        Classes to join, as `{"race": [["Asian", "Indian"]]}`.
    combine
        Also hide the combination of the hidden attributes.
    consent
        People in the first hidden column who may be recognised. Only the others are hidden.
    paper_attackers
        Add PPCO's five attackers to the audit.
    accept_leak
        Release although the budget was not met, if the evidence limits the leak to this.
    checkpoints
        A folder from which an interrupted fit resumes.
    random_state
        Seeds training. The held-out records and release noise do not depend on it.
    verbose
        Show progress on standard error.

    Attributes
    ----------
    evidence_ : Evidence
        The verdict and every figure behind it. It covers fresh records from the population of the
        fit, taken one at a time, and only the attributes named.
    """

    __metadata_request__fit = {"sensitive_features": True, "groups": True}  # noqa: RUF012

    def __init__(
        self,
        method: str = "code",
        *,
        max_leak: float = 0.05,
        retain: float = 0.0,
        same_space: bool = False,
        width: int | None = None,
        backbone: str | nn.Module | None = None,
        service: PathLike | nn.Module | None = None,
        image_size: int | None = None,
        weight: float | None = None,
        nats: float | None = None,
        epochs: int | None = None,
        class_weights: bool = True,
        ignore: Sequence[str] = (),
        bins: Mapping[str, Bins] | int | None = None,
        merge: Mapping[str, Sequence[Sequence[str]]] | None = None,
        combine: bool = False,
        consent: Sequence[str | int] = (),
        paper_attackers: bool = False,
        accept_leak: float | None = None,
        checkpoints: PathLike | None = None,
        random_state: int | None = 0,
        verbose: bool = False,
    ) -> None:
        self.method, self.max_leak, self.retain, self.width = method, max_leak, retain, width
        self.same_space, self.backbone, self.service = same_space, backbone, service
        self.image_size, self.weight, self.nats, self.epochs = image_size, weight, nats, epochs
        self.class_weights, self.ignore, self.bins, self.merge = class_weights, ignore, bins, merge
        self.combine, self.paper_attackers, self.accept_leak = combine, paper_attackers, accept_leak
        self.checkpoints, self.random_state, self.verbose = checkpoints, random_state, verbose
        self.consent = consent

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        sensitive_features: Any = None,
        groups: Any = None,
        labels: Any = None,
    ) -> Self:
        """Train on some of the records and gather the evidence on the rest.

        `y`, `sensitive_features` and `groups` are each values, or names of columns in `X` or in the
        table `labels`. Under `torchrun`, every process trains and only the first ends up fitted.
        """
        with progress.shown(self.verbose and hardware.rank() == 0):
            source = open_source(X, labels)
            prepared = self.prepare(source, y, sensitive_features, groups)
            folder = None if self.checkpoints is None else Path(self.checkpoints)
            checkpoints = fitting.checkpoints_for(prepared, folder) if folder else None
            seed = prepared.manifest.blueprint.settings.seed
            trainer = Trainer(seed, checkpoints, hardware.processes())
            task = fitting.make_task(prepared, trainer, self.service)
            trained = fitting.train(prepared, task, self.module)
            if hardware.rank() > 0:
                return self
            evidence = fitting.gather_evidence(prepared, trained, self.paper_attackers)
            if checkpoints:
                checkpoints.clear()
        self._adopt(trained.stored, trained.model, evidence)
        if isinstance(source.records, pl.DataFrame):
            self.feature_names_in_ = np.array(source.records.columns, dtype=object)
            self.n_features_in_ = source.records.width
        return self

    def transform(self, X: Any) -> Any:
        """The release: an array or, for a same-space table, a frame of the kind that was given.

        Raises `RefusedError` if the model did not pass, or if `X` has the hidden columns and these
        rows, or their order, clearly give them away.
        """
        return self._release(X, open_source(X))

    def fit_transform(
        self,
        X: Any,
        y: Any = None,
        *,
        sensitive_features: Any = None,
        groups: Any = None,
        labels: Any = None,
    ) -> Any:
        """Fit, then release the same records.

        The certificate does not cover training records, so their own leak is measured, with that
        of their order, and a clear breach raises `RefusedError`.
        """
        source = open_source(X, labels)
        self.fit(source, y, sensitive_features=sensitive_features, groups=groups)
        return self._release(X, assign(source, self._roles, y, sensitive_features, groups)[0])

    def predict(self, X: Any) -> np.ndarray:
        """What the service makes of these records' release: N, or N × kept attributes.

        A release that cannot be taken for raw records is accepted too.
        """
        kept, served = self._fitted.blueprint.kept, self._serve(X)
        columns = [attribute.labels(p) for attribute, p in zip(kept, served, strict=True)]
        if len(columns) == 1:
            return columns[0]
        alike = len({column.dtype for column in columns}) == 1
        return np.column_stack([column if alike else column.astype(object) for column in columns])

    def predict_proba(self, X: Any) -> np.ndarray | list[np.ndarray]:
        """As `predict`, but class probabilities: an array, or one for each kept attribute."""
        served = self._serve(X)
        return served[0] if len(served) == 1 else served

    def serve(self, release: Any, output: PathLike | None = None) -> pl.DataFrame | None:
        """The service's side: labels and probabilities from a release, returned or written."""
        model = self._fitted
        if output is None:
            return releasing.predictions(model, model.read_release(open_source(release).records))
        releasing.write_predictions(model, stream_source(release), Path(output))
        return None

    def apply(
        self, X: Any, output: PathLike, *, labels: Any = None, columns: Sequence[str] | None = None
    ) -> None:
        """Write the release of `X` to a file, or to a folder of images, in constant memory."""
        budget, model, path = self._permitted_leak(), self._fitted, Path(output)
        with progress.shown(self.verbose):
            if releasing.is_image_folder(model, path):
                releasing.write_images(model, open_source(X, labels, columns), path, budget)
            elif labels is None and isinstance(X, str | Path) and Path(X).is_dir():
                releasing.write_shuffled(model, list_images(Path(X)), path, budget)
            else:
                releasing.write_release(model, stream_source(X, labels, columns), path, budget)

    def save(self, path: PathLike) -> None:
        """Write the model's folder, whatever the verdict. An existing path is never replaced."""
        if hardware.rank() == 0:
            check_is_fitted(self)
            storage.save(Path(path), self.evidence_, render(self.evidence_), self.stored_)

    def export(self, path: PathLike) -> list[Path]:
        """Write FILE.onnx and, if an attribute is kept, FILE.service.onnx. Returns their paths.

        Both take raw inputs and run without PyTorch. docs/deployment.md describes them.
        """
        accepted = self._permitted_leak()
        return export(self.model_, self.evidence_, accepted, Path(path))

    @classmethod
    def load(
        cls, path: PathLike, *, backbone: nn.Module | None = None, accept_leak: float | None = None
    ) -> Self:
        """Open a saved model. One that was built on your own module needs a module like it."""
        stored, evidence = storage.load(Path(path))
        model = stored.open(backbone)
        settings, pretrained = dict(model.blueprint.settings), model.manifest.pretrained
        settings["random_state"] = settings.pop("seed")
        named = pretrained.name if pretrained else backbone
        loaded = cls(**settings, backbone=named, accept_leak=accept_leak)
        loaded._adopt(stored, model, evidence)
        return loaded

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        return np.array(self._fitted.columns, dtype=object)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        bundle = super()._repr_mimebundle_(**options)
        if hasattr(self, "evidence_"):
            bundle["text/html"] = self.evidence_._repr_html_()
        return bundle

    @property
    def module(self) -> nn.Module | None:
        """The backbone, if it is the user's own module."""
        return self.backbone if isinstance(self.backbone, nn.Module) else None

    @property
    def _roles(self) -> Roles:
        ignore = [self.ignore] if isinstance(self.ignore, str) else self.ignore
        bins = {} if self.bins is None else self.bins
        consent = [self.consent] if isinstance(self.consent, str) else self.consent
        return Roles((), (), None, ignore, bins, self.merge or {}, self.combine, consent)

    @property
    def _fitted(self) -> Model:
        check_is_fitted(self)
        return self.model_

    def prepare(self, source: Source, y: Any, secret: Any, groups: Any) -> Prepared:
        """The part of `fit` that comes before training."""
        chosen = {name: getattr(self, name) for name in Settings.model_fields if name != "seed"}
        settings = Settings.checked(**chosen, seed=self.random_state or 0)
        source, roles = assign(source, self._roles, y, secret, groups)
        backbone = str(self.backbone) if isinstance(self.backbone, Path) else self.backbone
        return prepare(source, roles, settings, backbone, self.service)

    def _adopt(self, stored: storage.Stored, model: Model, evidence: Evidence) -> None:
        self.stored_, self.model_, self.evidence_ = stored, model, evidence
        self.n_features_in_ = model.blank(1).shape[1]
        self.__dict__.pop("feature_names_in_", None)
        if len(kept := model.blueprint.kept) == 1 and kept[0].centres is None:
            self.classes_ = kept[0].labels(np.eye(len(kept[0].classes)))

    def _permitted_leak(self) -> float:
        """The leak that a release may have, if the evidence permits one at all."""
        check_is_fitted(self)
        evidence, accepted = self.evidence_, self.accept_leak
        if accepted is not None and not 0 < accepted <= 1:
            raise InputError(f"--accept-leak must lie between 0 and 1, not {accepted}.")
        if accepted is None and evidence.passed:
            return evidence.max_leak
        if accepted is not None and evidence.leak_limit <= accepted:
            return accepted
        reasons = [h.reason for h in evidence.hide.values() if h.verdict == evidence.verdict]
        why = f"the model's verdict is '{evidence.verdict}'. {' '.join(reasons)}"
        if evidence.exit_code == 3 and not evidence.useful:
            why = "the release is no more useful than guessing."
        raise RefusedError(
            f"Refused: {why} To release all the same, "
            f"accept its leak with --accept-leak {rounded_up(evidence.leak_limit):.3f} "
            "(accept_leak in Python).",
            evidence.exit_code or 1,
        )

    def _output(self, source: Source) -> np.ndarray:
        budget = self._permitted_leak()
        if isinstance(source.records, np.ndarray) and hasattr(self, "feature_names_in_"):
            if source.records.shape[1:] != (self.n_features_in_,):
                raise InputError(
                    f"X has shape {source.records.shape}, but Privatizer was fitted on a table "
                    f"with {self.n_features_in_} columns."
                )
            named = pl.DataFrame(source.records, list(self.feature_names_in_), orient="row")
            source = Source(named, named)
        with progress.shown(self.verbose):
            return np.concatenate(
                list(releasing.outputs(self.model_, stream_source(source), budget))
            )

    def _release(self, given: Any, source: Source) -> Any:
        output, model = self._output(source), self.model_
        if not (model.same_space and isinstance(model.blueprint.inputs, TableSpec)):
            return model.release(output)
        frame = model.frame(output)
        if not type(given).__module__.startswith("pandas"):
            return frame
        columns = {column.name: column.to_numpy() for column in frame}
        table = type(given)(columns, index=given.index)
        return table.astype(
            {n: t for n, t in given.dtypes.items() if n in columns and t == "category"}
        )

    def _serve(self, X: Any) -> list[np.ndarray]:
        model, source = self._fitted, open_source(X)
        if not model.blueprint.kept:
            raise InputError("This model keeps no named attribute, so there is nothing to predict.")
        records, inputs = source.records, model.blank(1).shape[1:]
        if isinstance(records, pl.DataFrame):
            released = all(cells.find_column(records.columns, name) for name in model.columns)
        else:
            shape = getattr(records, "shape", ())[1:]
            released = shape == model.release_shape and shape not in (
                inputs,
                (self.n_features_in_,),
            )
        if released and not model.same_space:
            return model.serve(model.read_release(records))
        return model.serve(model.release(self._output(source)))
