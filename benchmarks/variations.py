"""A draw of a task made harder, or with a part taken away, as `tasks.py --vary` asks."""

from pathlib import Path

import cv2
import numpy as np
import pandas as pd

from octlearn.prepare.retina import blank_white_borders

VARIATIONS = ("labels-alone", "mostly-normal", "missing-class", "unknown-disease", "no-patients", "degraded")


def write_varied_draw(draw: Path, variation: str, out: Path) -> Path:
    """Write the changed sheets to `out`, which is returned."""
    out.mkdir()
    rng = np.random.default_rng(0)
    for sheet in draw.glob("*.csv"):
        table = pd.read_csv(sheet, dtype=str)
        table["path"] = [(draw / path).resolve() for path in table.path]
        if variation == "degraded" and sheet.stem != "source":
            table["path"] = [_write_degraded_scan(path, out / f"{path.stem}.png", rng) for path in table.path]
        elif sheet.stem == "train":
            table = _replace_pool(table, variation, draw.resolve().parents[2] / "octdl")
        table.to_csv(out / sheet.name, index=False)
    return out


def _replace_pool(table: pd.DataFrame, variation: str, octdl: Path) -> pd.DataFrame:
    labeled, subset = table[table.label.notna()], table[table.label.isna()].sample(frac=1, random_state=0)
    hidden = subset.path.map(lambda path: path.parent.name)
    normal = hidden.isin(["NORMAL", "NO"])
    unknown = pd.DataFrame({"path": sorted([*octdl.glob("VID/*"), *octdl.glob("ERM/*")])})
    subsets = {
        "labels-alone": [],
        "mostly-normal": [subset[normal], subset[~normal][: normal.sum() // 9]],
        "missing-class": [subset[hidden != "DME"]],
        "unknown-disease": [subset, unknown],
        "no-patients": [subset.drop(columns="patient")],
    }
    return pd.concat([labeled, *subsets[variation]])


def _write_degraded_scan(path: Path, out: Path, rng: np.random.Generator) -> Path:
    """As from a cheap scanner: 256 columns, a gray background, coarse speckle, and saved as a square."""
    scan = blank_white_borders(cv2.imread(str(path), cv2.IMREAD_GRAYSCALE))
    scan = cv2.resize(scan, (256, 400), interpolation=cv2.INTER_AREA) / 255
    speckle = cv2.GaussianBlur(rng.gamma(5, 1 / 5, scan.shape), (0, 0), 0.5)
    pixels = ((scan**0.8 * 0.7 + 0.12) * speckle * 255).clip(0, 235).astype(np.uint8)
    cv2.imwrite(str(out), cv2.resize(pixels, (512, 512)))
    return out
