"""Preprocess a data set for train_encoder.py, and add the teacher's features of each scan.

    python pretraining/pack_scans.py DATA OUT.npz [--per-class N]

DATA has the layout of the official download. Its test split, and every patient in that, are left out.
"""

import argparse
from pathlib import Path

import numpy as np

from octlearn.model.backends import create_onnx_backend
from octlearn.model.settings import Settings
from octlearn.networks.export import export_onnx
from octlearn.networks.factory import build_network
from octlearn.networks.weights import find_backbone
from octlearn.prepare.retina import WHOLE_SCAN
from octlearn.prepare.store import ImageStore
from octlearn.scans.loading import load_scans
from octlearn.utils.atomic import write_atomically
from octlearn.utils.parallel import map_in_parallel
from octlearn.utils.sampling import interleave_groups, rank_within_groups

TEACHER = "convnext_tiny.fb_in22k"


def pack_scans(data: Path, output_path: Path, per_class: int) -> None:
    scans, settings = load_scans(data), Settings()
    table = scans.table.sample(frac=1, random_state=0)
    table = table[~table.patient.isin(table.patient[table.split == "test"]) & (table.label != "")]
    # One scan of every patient comes before a second of any, since a few patients have hundreds.
    table = table.iloc[interleave_groups(table.label + table.patient)]
    rows = table.index[rank_within_groups(table.label) < per_class]
    store = ImageStore(settings.preprocessing)
    table = store.add_scans(scans.select_rows(sorted(rows))).table
    table = table[table.region != WHOLE_SCAN]
    images = store.get_images(table.image)
    infer = create_onnx_backend(export_onnx(build_network(find_backbone(TEACHER), settings, 2), settings.size, True))
    features = np.array([features[0] for _, features in map_in_parallel(infer, images[:, None])], np.float16)
    columns = {name: np.array(list(table[name])) for name in ("label", "patient", "fingerprint")}
    with write_atomically(output_path) as temporary_path, open(temporary_path, "wb") as stream:
        np.savez(stream, images=images, features=features, **columns)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--per-class", type=int, default=5000)
    options = parser.parse_args()
    pack_scans(options.data, options.out, options.per_class)
