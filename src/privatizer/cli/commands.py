"""The main job: fit, apply, predict and audit."""

from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

import privatizer
from privatizer.cli import options as o
from privatizer.data.files import check_free

if TYPE_CHECKING:
    from privatizer import Evidence


def demo(output: o.MaybeOutput = None, json: o.Json = False) -> None:
    """Keep income and hide sex in the embedded Adult table."""
    from privatizer.datasets import ADULT

    unused = (Path(f"privatizer-demo{f'-{i}' if i > 1 else ''}") for i in count(1))
    output = output or next(path for path in unused if not path.exists())
    fit(ADULT, keep=["income"], hide=["sex"], output=output, json=json)


def fit(
    data: o.Data,
    hide: o.Hide,
    output: o.Output,
    keep: o.Keep = None,
    labels: o.Labels = None,
    group: o.Group = None,
    ignore: o.Ignore = None,
    columns: o.Columns = None,
    max_leak: o.MaxLeak = 0.05,
    method: Annotated[
        str,
        Option(
            help="code, wide, filter, dnn, adv-ce, adv-ppco, deepobfuscator[-ppco] or disco[-ppco]."
        ),
    ] = "code",
    retain: o.Retain = 0.0,
    same_space: Annotated[
        bool, Option("--same-space", help="Release records like the input.")
    ] = False,
    width: Annotated[
        int | None, Option(help="The width of `wide`'s release, or of a paper's network.")
    ] = None,
    backbone: o.Backbone = None,
    image_size: o.ImageSize = None,
    bins: o.Bins = None,
    merge: o.Merge = None,
    combine: o.Combine = False,
    consent: Annotated[
        str | None, Option(metavar="A,B,…", help="People in --hide who may be recognised.")
    ] = None,
    weight: Annotated[float | None, Option(help="λ, for the papers' methods.")] = None,
    nats: Annotated[float | None, Option(help="The budget k on I(S;Y), for `filter`.")] = None,
    service: Annotated[
        Path | None, Option(help="The existing service in ONNX, for `filter`.")
    ] = None,
    epochs: o.Epochs = None,
    class_weights: Annotated[
        bool, Option(help="Whether an adversary weighs classes evenly.")
    ] = True,
    paper_attackers: o.PaperAttackers = False,
    seed: o.Seed = 0,
    json: o.Json = False,
) -> None:
    """Train a privatizer, judge it on held-out records, and save it with its report."""
    check_free(output)
    from privatizer.data.sources import open_source

    source = open_source(data, labels, o.names(columns))
    model = privatizer.Privatizer(
        method, max_leak=max_leak, retain=retain, same_space=same_space, width=width,
        backbone=backbone, service=service, image_size=image_size, weight=weight, nats=nats,
        epochs=epochs, class_weights=class_weights, ignore=ignore or (), combine=combine,
        paper_attackers=paper_attackers, checkpoints=output.with_name(f"{output.name}.resume"),
        consent=o.names(consent) or (), random_state=seed, verbose=True,
        **o.classes(hide, bins, merge),
    )  # fmt: skip
    model.fit(source, keep, sensitive_features=hide, groups=group).save(output)
    if hasattr(model, "evidence_"):  # under torchrun, only the first process has it
        conclude(model.evidence_, output, json)


def apply(
    model: o.ModelFolder,
    data: o.Data,
    output: o.Output,
    labels: o.Labels = None,
    columns: o.Columns = None,
    accept_leak: o.AcceptLeak = None,
) -> None:
    """Write the release of DATA: .csv, .tsv, .parquet, .npy, or a folder of images."""
    check_free(output)
    loaded = privatizer.Privatizer.load(model, accept_leak=accept_leak).set_params(verbose=True)
    loaded.apply(data, output, labels=labels, columns=o.names(columns))
    print(f"Wrote {output}")
    if output.is_dir() or (data.is_dir() and labels is None):
        from privatizer.data.alignment import key_path

        print(f"It is shuffled, and the key is {key_path(output)}. Do not send that along.")


def predict(
    model: o.ModelFolder,
    release: Annotated[Path, Argument(help="What `apply` wrote.")],
    output: o.Output,
) -> None:
    """The service's side: read the kept attributes from a release."""
    check_free(output)
    privatizer.Privatizer.load(model).serve(release, output)
    print(f"Wrote {output}")


def audit(
    release: Annotated[Path, Argument(help="Any tool's output: a table, an array or images.")],
    labels: Annotated[
        Path, Option(help="A table with one row for each released record, in order.")
    ],
    hide: o.Hide,
    keep: o.Keep = None,
    group: o.Group = None,
    max_leak: o.MaxLeak = 0.05,
    unseen: Annotated[
        bool, Option("--unseen", help="The tool never saw these records, and treats each alone.")
    ] = False,
    raw: Annotated[Path | None, Option(help="The records before the tool, as a control.")] = None,
    bins: o.Bins = None,
    merge: o.Merge = None,
    combine: o.Combine = False,
    paper_attackers: o.PaperAttackers = False,
    output: o.MaybeOutput = None,
    json: o.Json = False,
) -> None:
    """Attack any tool's release with fresh attackers, and certify it if it can be counted."""
    evidence = privatizer.audit(
        release, keep, sensitive_features=hide, groups=group, labels=labels, max_leak=max_leak,
        unseen=unseen, raw=raw, combine=combine, paper_attackers=paper_attackers, output=output,
        verbose=True, **o.classes(hide, bins, merge),
    )  # fmt: skip
    conclude(evidence, output, json)


def conclude(evidence: "Evidence", folder: Path | None, json: bool) -> None:
    print(evidence.model_dump_json(indent=1) if json else f"\n{evidence}")
    if folder and not json:
        print(f"\nReport: {folder / 'report.html'}")
    raise Exit(evidence.exit_code)
