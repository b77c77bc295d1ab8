"""Make a model of a pretrained encoder: the bundled starter, or the twin that benchmarks measure.

    python pretraining/build_starter.py twin.safetensors twin kermany.npz --test KERMANY/test
    python pretraining/build_starter.py encoder.safetensors src/octlearn/model/starter kermany.npz \\
        --octdl OCTDL --test KERMANY/test

Its linear layer is fitted to real scans, to their copies through the scanner model, and to synthetic lesions.
"""

import argparse
import base64
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from lesions import LESIONS, draw_lesion
from pack_scans import TEACHER
from safetensors.torch import load_file
from scanner_model import simulate_scanner
from train_encoder import build_student

import octlearn
from octlearn.inference.aggregation import DEFAULT_VOLUME_OFFSET
from octlearn.inference.quality import fit_quality_thresholds
from octlearn.model.backends import create_onnx_backend
from octlearn.model.card import ModelCard
from octlearn.model.graph import LinearHead, replace_head
from octlearn.model.ood import FeatureDistribution, estimate_ood_threshold
from octlearn.model.record import DatasetManifest, TrainingRecord, get_public_patient
from octlearn.model.reliability import ReliabilityInfo
from octlearn.model.saved import DISTRIBUTION_FILE, GRAPH_FILE, compute_checksum
from octlearn.model.settings import Settings
from octlearn.networks.export import export_onnx
from octlearn.prepare.store import ImageStore
from octlearn.probing.linear_probe import FeatureProjection, LinearProbe, ProbeData
from octlearn.scans.findings import encode_findings
from octlearn.scans.loading import load_scans
from octlearn.utils.parallel import map_in_parallel
from octlearn.utils.sampling import interleave_groups

_NUM_KERMANY_SCANS, _NUM_LESION_SCANS = 1600, 60
# The class that each of `LESIONS` stands for. Subretinal fluid has none.
_LESION_CLASSES = ("NORMAL", "ERM", "VID", "VID", None, "RAO")
ABOUT = (
    "The bundled encoder is ConvNeXt-T, truncated after its third stage and pruned. It was pretrained on {data}, on "
    "simulated noise and on synthetic lesions. No other scanner's scans went into it."
)
CREDITS = [
    "Scans: OCT2017, by Kermany, Zhang and Goldbaum, 2018; CC BY 4.0.",
    "Pretrained weights: convnext_tiny.fb_in22k, by Liu et al., 2022, through timm; Apache 2.0.",
]


def read_kermany(path: Path) -> tuple[pd.DataFrame, DatasetManifest]:
    with np.load(path) as arrays:
        table = pd.DataFrame({"pixels": list(arrays["images"]), "label": arrays["label"], "patient": arrays["patient"]})
        fingerprints = base64.b64encode(arrays["fingerprint"].tobytes()).decode()
    manifest = DatasetManifest(fingerprints=fingerprints, public_patients=sorted(set("-" + table.patient)))
    table = table.sample(frac=1, random_state=0)
    return table.iloc[interleave_groups(table.label)[:_NUM_KERMANY_SCANS]], manifest


def read_octdl(directory: Path) -> tuple[pd.DataFrame, DatasetManifest]:
    store = ImageStore(Settings().preprocessing)
    table = store.add_scans(load_scans(directory)).table
    patients = sorted(set(table.path.map(get_public_patient)) - {""})
    manifest = DatasetManifest(fingerprints=DatasetManifest.from_table(table).fingerprints, public_patients=patients)
    conditions = pd.read_csv(directory / "OCTDL_labels.csv").set_index("file_name").condition
    subtypes = table.path.map(lambda path: conditions[Path(path).stem]).map({"drusen": "DRUSEN", "MNV": "CNV"})
    table = table.assign(
        pixels=list(store.get_images(table.image)), label=table.label.mask(table.label == "AMD", subtypes)
    )
    return table[["pixels", "label", "patient"]].dropna(), manifest


def add_simulated_scans(table: pd.DataFrame) -> pd.DataFrame:
    torch.manual_seed(0)
    rng, healthy = np.random.default_rng(0), table[table.label == "NORMAL"]
    parts = [table.sample(frac=0.5, random_state=0)]
    for index, label in zip(range(len(LESIONS)), _LESION_CLASSES, strict=True):
        if label in set(table.label):
            rows = healthy.sample(_NUM_LESION_SCANS * (4 if label == "NORMAL" else 1), random_state=index)
            parts.append(
                rows.assign(
                    label=label, pixels=[255 * draw_lesion(x / np.float32(255), index, rng) for x in rows.pixels]
                )
            )
    copies = pd.concat(parts)
    images = simulate_scanner(torch.from_numpy(np.stack(list(copies.pixels)).astype(np.float32))[:, None] / 255)
    return pd.concat([table, copies.assign(pixels=list((255 * images[:, 0]).round().byte().numpy()))])


def build_model(weights_path: Path, kermany: Path, octdl: Path | None) -> octlearn.Model:
    settings, network, (real, manifest) = Settings(), build_student(), read_kermany(kermany)
    description, credits = f"Heidelberg Spectralis scans of {len(manifest.public_patients):,} patients", CREDITS
    if octdl:
        octdl_table, octdl_manifest = read_octdl(octdl)
        real, manifest = pd.concat([real, octdl_table]), manifest.merge(octdl_manifest)
        description += f" and Optovue Avanti scans of {len(octdl_manifest.public_patients):,} patients"
        credits = [CREDITS[0], "Scans: OCTDL, by Kulyabin et al., 2024; CC BY 4.0.", CREDITS[1]]
    weights = load_file(weights_path)
    network.load_state_dict({name: weights[f"network.{name}"] for name in network.state_dict()})
    graph, table = export_onnx(network, settings.size, True), add_simulated_scans(real)
    outputs = map_in_parallel(create_onnx_backend(graph), np.stack(list(table.pixels))[:, None])
    features, classes, count = np.concatenate([row for _, row in outputs]), sorted(set(table.label)), len(table)
    data = ProbeData(encode_findings(table.label, classes), np.zeros(count, bool), np.arange(count), np.full(count, -1))
    projection = FeatureProjection(features)
    head = LinearHead(*projection.unproject(LinearProbe(data, projection.coordinates).fit()))
    files = {GRAPH_FILE: replace_head(graph, head), DISTRIBUTION_FILE: FeatureDistribution.fit(features).to_bytes()}
    card = ModelCard(
        kind="network",
        classes=classes,
        healthy="NORMAL",
        class_map={},
        preprocessing=settings.preprocessing,
        recipe={"method": "linear-probe", "settings": {"backbone": TEACHER}, "scans": {"labeled": len(real)}},
        seed=0,
        libraries={"octlearn": octlearn.__version__, "torch": torch.__version__},
        weights_license="apache-2.0",
        about=[ABOUT.format(data=description)],
        credits=credits,
        trust=ReliabilityInfo(
            temperature=1,
            volume_offset=DEFAULT_VOLUME_OFFSET,
            confidence_threshold=0.7,
            quality_thresholds=fit_quality_thresholds(list(real.pixels)),
            ood_threshold=estimate_ood_threshold(features, table.patient.to_numpy()),
            no_estimate_reason="it was made from other scanners' scans",
        ),
        files={name: compute_checksum(content) for name, content in files.items()},
    )
    card.recipe["settings"] = card.get_architecture_settings()
    empty = dict.fromkeys(("labeled", "unlabeled", "source"), DatasetManifest())
    return octlearn.Model(
        card, None, files, TrainingRecord(model=list(card.files.values()), pretraining=manifest, history=[], **empty)
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("weights", "out", "kermany"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--octdl", type=Path)
    parser.add_argument("--test", type=Path, help="Kermany's test set, whose result goes into the card")
    options = parser.parse_args()
    model = build_model(options.weights, options.kermany, options.octdl)
    if options.test:
        evaluation = model.evaluate(options.test)
        scans = f"the {len(evaluation.table):,} test scans of OCT2017, whose patients it never saw"
        model.card.about.append(f"Its balanced accuracy on {scans}, is {evaluation.balanced_accuracy:.1%}.")
    model.save(options.out, overwrite=True)
    print(*model.card.about, sep="\n")
