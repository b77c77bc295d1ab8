"""Accuracy, time and memory on a task's draws: whole process, cold cache.

    python benchmarks/tasks.py DATA/tasks/few80 [--draws 1,2,3] [--stock] [--pool] [--vary HOW] [--keep DIR] [OPTIONS]

OPTIONS go to `train`. A draw is a folder with train.csv, test.csv and perhaps source.csv.
"""

import argparse
import json
import statistics
import sys
import tempfile
from pathlib import Path

import pandas as pd
from measure import OCTLEARN, measure_command, record_result
from variations import VARIATIONS, write_varied_draw


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("task", type=Path)
    parser.add_argument("--draws", default="1,2,3")
    parser.add_argument("--stock", action="store_true", help="run the stock ResNet-50 instead")
    parser.add_argument("--pool", action="store_true", help="for tuning: score the unlabeled pool, not the test set")
    parser.add_argument("--vary", choices=VARIATIONS)
    parser.add_argument("--keep", type=Path, help="a folder in which to leave the models")
    arguments, options = parser.parse_known_args()
    name = {"task": arguments.task.name, "run": "stock" if arguments.stock else " ".join(options) or "default"}
    name |= {"scored": "pool" if arguments.pool else "test", "variation": arguments.vary}
    scores = []
    for draw in arguments.draws.split(","):
        with tempfile.TemporaryDirectory() as scratch:
            directory = arguments.task / draw
            if arguments.vary:
                directory = write_varied_draw(directory, arguments.vary, Path(scratch) / "varied")
            test = write_pool_sheet(directory, Path(scratch)) if arguments.pool else directory / "test.csv"
            model = (arguments.keep or Path(scratch)) / f"{arguments.task.name}-{draw}"
            result = (
                run_stock_baseline(directory, test)
                if arguments.stock
                else run_octlearn(directory, test, model, Path(scratch), options)
            )
        record_result("tasks", **name, draw=draw, **result)
        scores.append(result["balanced_accuracy"])
    print(f"Mean balanced accuracy: {statistics.mean(scores):.1%}")


def run_octlearn(draw: Path, test: Path, model: Path, scratch: Path, options: list[str]) -> dict:
    source = ["--source", draw / "source.csv"] if (draw / "source.csv").exists() else []
    cache = scratch / "cache"
    training = measure_command(*OCTLEARN, "train", draw / "train.csv", "--out", model, *source, *options, cache=cache)
    # A pool shares patients with the labels; a test set never may.
    skip = ["--other-site", "--skip-trained"] if test.parent == scratch else []
    scores = json.loads(measure_command(*OCTLEARN, "evaluate", model, test, "--json", *skip, cache=cache).output)
    figures = {name: round(scores[name], 4) for name in ("balanced_accuracy", "accuracy", "auc", "calibration_error")}
    figures |= {
        "review": scores["review"],
        "estimate": json.loads((model / "model.json").read_bytes())["trust"]["estimate"],
    }
    return figures | {"seconds": training.seconds, "gigabytes": training.gigabytes}


def run_stock_baseline(draw: Path, test: Path) -> dict[str, float]:
    sheets = [sheet for sheet in (draw / "train.csv", draw / "source.csv") if sheet.exists()]
    run = measure_command(sys.executable, Path(__file__).with_name("stock.py"), test, *sheets)
    return {**json.loads(run.output), "gigabytes": run.gigabytes}


def write_pool_sheet(draw: Path, scratch: Path) -> Path:
    """The draw's unlabeled scans, under the labels that their folders give."""
    table = pd.read_csv(draw / "train.csv", dtype=str)
    table = table[table.label.isna()]
    paths = [(draw / path).resolve() for path in table.path]
    source = draw / "source.csv"
    names = {"NO": "NORMAL"} | ({"DRUSEN": "AMD"} if source.exists() else {})
    labels = [names.get(path.parent.name, path.parent.name) for path in paths]
    table.assign(path=paths, label=labels).to_csv(scratch / "pool.csv", index=False)
    return scratch / "pool.csv"


if __name__ == "__main__":
    main()
