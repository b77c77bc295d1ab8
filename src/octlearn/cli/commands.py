"""The commands and their options."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import octlearn
from octlearn.utils.text import format_count, remove_control_characters

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Data = Annotated[str, Argument(metavar="DATA", help="A scan, a volume, a directory or a label sheet.")]
ModelDirectory = Annotated[str, Argument(metavar="MODEL", help="A directory written by `train`, or `starter`.")]
Per = Annotated[str | None, Option(metavar="scan|volume|eye", help="What gets one result.")]
Port = Annotated[int, Option(metavar="N", help="Default: any free one.", show_default=False)]
NoBrowser = Annotated[bool, Option("--no-browser", help="Only print the address.")]
Columns = Annotated[list[str] | None, Option("--column", metavar="ROLE=HEADER", help="Give a sheet's column its role.")]
Pattern = Annotated[str | None, Option(help="Your own naming scheme, such as '{label}/{patient}_{eye}_*.png'.")]
ClassMap = Annotated[list[str] | None, Option("--map", metavar="OLD=NEW", help="Rename a class; OLD= leaves it out.")]
Overrides = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change a setting.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
Threshold = Annotated[str | None, Option(metavar="P[/UNIT]", help="Refer from this probability of not being healthy.")]
Source = Annotated[str | None, Option(metavar="DATA|MODEL", help="Labeled scans from another scanner, or a model.")]
Backbone = Annotated[str | None, Option(metavar="NAME|FILE", help="A timm name or safetensors file.")]
Steps = Annotated[int | None, Option(metavar="N", help="The length of the whole training run.")]
Seed = Annotated[int, Option(help="One seed gives one result.")]
Device = Annotated[str, Option(help="auto, cpu, cuda or mps.")]


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"octlearn {octlearn.__version__}")
        raise typer.Exit


@app.callback()
def _declare_global_options(
    version: Annotated[bool, Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Train a retinal OCT classifier from a few labels. For research; not a medical device."""


@app.command()
def demo(
    out: Annotated[str, Option(metavar="DIR", help="Where its files go.")] = "octlearn-demo",
    clinic: Annotated[bool, Option("--clinic", help="Only write the tutorial's synthetic export.")] = False,
) -> None:
    """Train, predict and evaluate on synthetic scans."""
    from octlearn.demo.run import run_demo

    _print_result(run_demo(out, clinic))


@app.command()
def audit(
    data: Annotated[list[str], Argument(metavar="DATA...", help="One data set, or one for each split.")],
    pattern: Pattern = None,
    columns: Columns = None,
    contact_sheet: Annotated[str | None, Option(metavar="FILE.png", help="Show scans beside their crops.")] = None,
    as_json: AsJson = False,
) -> None:
    """Find leaks, duplicates, broken scans and shortcuts."""
    _print_result(
        octlearn.audit(*data, pattern=pattern, columns=_parse_pairs("--column", columns), contact_sheet=contact_sheet),
        as_json,
    )


@app.command()
def split(
    data: Data,
    out: Annotated[str, Option(metavar="DIR", help="Where train.csv and test.csv go.")],
    test: Annotated[float, Option(metavar="FRACTION", help="The test set's fraction of the scans.")] = 0.2,
    pattern: Pattern = None,
    columns: Columns = None,
    seed: Seed = 0,
) -> None:
    """Write a training and a test sheet that share no patient."""
    tables = octlearn.split(data, out, test=test, pattern=pattern, columns=_parse_pairs("--column", columns), seed=seed)
    _print_result(
        "\n".join(
            f"{Path(out, name)}.csv: {format_count(len(table), 'scan')}" for name, table in tables._asdict().items()
        )
    )


@app.command()
def label(
    data: Data,
    out: Annotated[str, Option(metavar="SHEET", help="The label sheet to write, or to go on with.")],
    classes: Annotated[str, Option(metavar="A,B", help="The classes. More can be added on the page.")] = "",
    model: Annotated[str | None, Option("--model", metavar="MODEL", help="Choose scans by this model.")] = None,
    random: Annotated[bool, Option("--random", help="Draw scans at random by patient, for a test set.")] = False,
    port: Port = 0,
    no_browser: NoBrowser = False,
    pattern: Pattern = None,
    columns: Columns = None,
    source: Source = None,
    backbone: Backbone = None,
    steps: Steps = None,
    seed: Seed = 0,
) -> None:
    """Label the scans that teach the most, in your browser, and train on them."""
    names = [name for name in classes.split(",") if name.strip()]
    options: dict[str, Any] = {
        "pattern": pattern,
        "columns": _parse_pairs("--column", columns),
        "source": source,
        "backbone": backbone,
        "steps": steps,
        "seed": seed,
    }
    octlearn.label(data, out, classes=names, model=model, random=random, port=port, browser=not no_browser, **options)


@app.command()
def review(
    model: ModelDirectory,
    data: Data,
    out: Annotated[str, Option(metavar="SHEET", help="The label sheet to write, or to go on with.")],
    per: Per = None,
    port: Port = 0,
    no_browser: NoBrowser = False,
    pattern: Pattern = None,
    columns: Columns = None,
) -> None:
    """Check and correct a model's predictions in your browser, and retrain."""
    roles = _parse_pairs("--column", columns)
    octlearn.review(model, data, out, per=per, port=port, browser=not no_browser, pattern=pattern, columns=roles)


@app.command()
def train(
    data: Data,
    out: Annotated[str, Option(metavar="MODEL", help="The directory to write.")],
    unlabeled: Annotated[str | None, Option(metavar="DATA", help="More scans from the same scanner.")] = None,
    source: Source = None,
    class_map: ClassMap = None,
    keep_classes: Annotated[bool, Option("--keep-classes", help="Also predict the source's own classes.")] = False,
    healthy: Annotated[str | None, Option(metavar="NAME", help="The healthy class, if not NORMAL.")] = None,
    pattern: Pattern = None,
    columns: Columns = None,
    method: Annotated[
        str, Option(metavar="NAME", help="self-training, or a paper's, such as tlsda or vat.")
    ] = "default",
    preset: Annotated[str | None, Option(metavar="tlsda|vat|default", help="Whose network and optimizer.")] = None,
    overrides: Overrides = None,
    validation: Annotated[str | None, Option(metavar="DATA", help="Further labels, to stop early on.")] = None,
    backbone: Backbone = None,
    steps: Steps = None,
    seed: Seed = 0,
    device: Device = "auto",
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the model at --out.")] = False,
) -> None:
    """Train a classifier. Run it again after a kill, and it resumes."""
    from octlearn.model.saved import REPORT_SUFFIX, SUSPECTS_SUFFIX

    model = octlearn.train(
        data,
        out,
        unlabeled=unlabeled,
        source=source,
        validation=validation,
        map=_parse_pairs("--map", class_map),
        keep_classes=keep_classes,
        healthy=healthy,
        pattern=pattern,
        columns=_parse_pairs("--column", columns),
        method=method,
        preset=preset,
        set=_parse_pairs("--set", overrides),
        backbone=backbone,
        steps=steps,
        seed=seed,
        device=device,
        overwrite=overwrite,
    )
    if model.path:
        _print_result(f"Saved a model of {', '.join(model.classes)} in {out}.\n{model.verdict}")
        _print_result(f"Report: {model.path}{REPORT_SUFFIX}")
        if model.suspects is not None and len(model.suspects):
            _print_result(f"Your labels, the most doubtful first: {model.path}{SUSPECTS_SUFFIX}")


@app.command()
def predict(
    model: ModelDirectory,
    data: Data,
    out: Annotated[str, Option(metavar="FILE.csv", help="The table to write.")],
    per: Per = None,
    threshold: Threshold = None,
    pattern: Pattern = None,
    columns: Columns = None,
) -> None:
    """Classify scans, volumes or eyes."""
    table = octlearn.predict(
        model, data, out, per=per, threshold=threshold, pattern=pattern, columns=_parse_pairs("--column", columns)
    )
    counts = ", ".join(f"{name} {count:,}" for name, count in table.prediction.value_counts().sort_index().items())
    unit = per or (threshold or "").partition("/")[2] or "scan"
    _print_result(
        f"Wrote {format_count(len(table), unit)} to {out}: {counts}; {(table.review != '').sum():,} to review."
    )


@app.command()
def evaluate(
    model: ModelDirectory,
    data: Data,
    per: Per = None,
    by: Annotated[str | None, Option(metavar="COLUMN", help="Break the metrics down, as by scanner or site.")] = None,
    sensitivity: Annotated[
        float | None, Option(metavar="FRACTION", help="Find the screening threshold for it.")
    ] = None,
    threshold: Threshold = None,
    prevalence: Annotated[list[str] | None, Option(metavar="[CLASS=]FRACTION", help="Give PPV and NPV at it.")] = None,
    report: Annotated[str | None, Option(metavar="FILE.html", help="Also write a report.")] = None,
    class_map: ClassMap = None,
    pattern: Pattern = None,
    columns: Columns = None,
    skip_trained: Annotated[bool, Option("--skip-trained", help="Score only patients not trained on.")] = False,
    other_site: Annotated[bool, Option("--other-site", help="The patient ids are another site's.")] = False,
    as_json: AsJson = False,
) -> None:
    """Score a model on labeled scans of new patients."""
    options: dict[str, Any] = {
        "skip_trained": skip_trained,
        "other_site": other_site,
        "pattern": pattern,
        "columns": _parse_pairs("--column", columns),
    }
    options |= {"by": by, "sensitivity": sensitivity, "threshold": threshold, "report": report}
    options["prevalence"] = dict(item.rpartition("=")[::2] for item in prevalence or ())
    _print_result(octlearn.evaluate(model, data, per=per, map=_parse_pairs("--map", class_map), **options), as_json)


@app.command()
def explain(
    model: ModelDirectory,
    data: Data,
    out: Annotated[str, Option(metavar="DIR", help="Where the images go.")],
    class_name: Annotated[
        str | None, Option("--class", metavar="NAME", help="Default: the most probable disease.")
    ] = None,
    raw: Annotated[bool, Option("--raw", help="Also save each map as a .npy array.")] = False,
    compare: Annotated[list[str] | None, Option(metavar="MODEL", help="Draw this model's map beside it.")] = None,
    kind: Annotated[str, Option(metavar="evidence|grad-cam", help="Which map.")] = "evidence",
    pattern: Pattern = None,
    columns: Columns = None,
) -> None:
    """Show where a model looked."""
    options: dict[str, Any] = {
        "class_name": class_name,
        "raw": raw,
        "kind": kind,
        "pattern": pattern,
        "columns": _parse_pairs("--column", columns),
    }
    table = octlearn.explain(model, data, out, compare=compare or (), **options)
    _print_result(f"Drew the maps of {format_count(len(table), 'scan')} in {out}.")


@app.command()
def export(
    model: ModelDirectory,
    out: Annotated[str, Option(metavar="FILE.onnx", help="The file to write.")],
    precision: Annotated[str | None, Option(metavar="int8|float32", help="By default, that of predict.")] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the file at --out.")] = False,
) -> None:
    """Write one ONNX file, for use without octlearn, and its test vectors."""
    _print_result(f"Wrote {octlearn.export(model, out, precision=precision, overwrite=overwrite)}.")


@app.command()
def study(
    file: Annotated[str, Argument(metavar="STUDY", help="A study file, or a paper's table such as tlsda-table2.")],
    out: Annotated[str, Option(metavar="DIR", help="Where its results go.")],
    data: Annotated[str | None, Option(metavar="DIR", help="The directory that its data paths start from.")] = None,
    steps: Annotated[int | None, Option(metavar="N", help="The length of every run.")] = None,
    overrides: Overrides = None,
    shard: Annotated[str, Option(metavar="I/N", help="Do only the I-th of N parts of the runs.")] = "1/1",
    estimate: Annotated[bool, Option("--estimate", help="Only say how long it would take.")] = False,
    device: Device = "auto",
) -> None:
    """Run a paper's experiment, or your own. Run it again after a kill, and it resumes."""
    options: dict[str, Any] = {"steps": steps, "shard": shard, "estimate": estimate, "device": device}
    _print_result(octlearn.study(file, out, data=data, set=_parse_pairs("--set", overrides), **options))


def _print_result(result: Any, as_json: bool = False) -> None:
    print(
        json.dumps(result.to_dict(), indent=2, allow_nan=False) if as_json else remove_control_characters(str(result))
    )


def _parse_pairs(option: str, texts: list[str] | None) -> dict[str, str]:
    pairs = {}
    for text in texts or []:
        key, equals, value = text.partition("=")
        if not equals or not key.strip():
            raise octlearn.OctlearnError(f"{option} {text}: write it as NAME=VALUE.")
        pairs[key.strip()] = value.strip()
    return pairs
