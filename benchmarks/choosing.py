"""Actively sampled labels against random ones, with a task's hidden labels as the oracle.

    python benchmarks/choosing.py DATA/tasks/six90 TWIN

Each seed takes nine tenths of draw 1's training scans as its pool, since the sampler itself is deterministic. The
curves are the test accuracy of the linear probe, with the rest of the pool unlabeled.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from measure import record_result

import octlearn
from octlearn.labeling.sampling.features import iter_scan_features
from octlearn.labeling.sampling.sampler import ActiveSampler, shuffle_across_patients
from octlearn.metrics.classification import compute_metrics
from octlearn.probing.linear_probe import FeatureProjection, LinearProbe, ProbeData
from octlearn.scans.findings import encode_findings
from octlearn.scans.loading import load_scans
from octlearn.scans.table import encode_patient_ids

BUDGETS, NUM_SEEDS = (10, 20, 40, 60, 80), 10


class Task:
    def __init__(self, draw: Path, encoder: octlearn.Model) -> None:
        pool, test = (load_scans(draw / name) for name in ("train.csv", "test.csv"))
        self.classes = pd.Index(sorted(set(test.table.label)))
        self.hidden_labels = np.array([Path(path).parent.name for path in pool.table.path], object)
        self.hidden_labels[self.hidden_labels == "NO"] = "NORMAL"
        self.patients, self.y_test = encode_patient_ids(pool.table), self.classes.get_indexer(test.table.label)
        self.features, self.test_features = (
            np.stack([row for _, row in iter_scan_features(encoder, scans, np.arange(len(scans)))])
            for scans in (pool, test)
        )
        self.projection = FeatureProjection(self.features)

    def draw_orders(self, seed: int) -> dict[str, list[int]]:
        count = len(self.patients)
        pool = np.sort(np.random.default_rng(seed).permutation(count)[: count * 9 // 10])
        sampler, labels, is_taken = ActiveSampler(pool, self.features[pool], self.patients), {}, np.zeros(count, bool)
        while len(labels) < BUDGETS[-1]:
            row, _ = sampler.select_row(labels, is_taken)
            labels[row], is_taken[row] = self.hidden_labels[row], True
        return {"active": list(labels), "random": pool[shuffle_across_patients(self.patients[pool], seed)].tolist()}

    def score_labels(self, rows: list[int]) -> float:
        count = len(self.features)
        targets = encode_findings(np.where(np.isin(range(count), rows), self.hidden_labels, ""), self.classes)
        data = ProbeData(targets, np.zeros(count, bool), np.arange(count), np.full(count, -1))
        weight, bias = self.projection.unproject(LinearProbe(data, self.projection.coordinates).fit())
        return float(compute_metrics(self.y_test, self.test_features @ weight.T + bias)["balanced_accuracy"])


if __name__ == "__main__":
    task_directory = Path(sys.argv[1])
    task = Task(task_directory / "1", octlearn.load(sys.argv[2]))
    orders = [task.draw_orders(seed) for seed in range(1, NUM_SEEDS + 1)]
    for strategy in ("active", "random"):
        curve = {n: round(np.mean([task.score_labels(order[strategy][:n]) for order in orders]), 4) for n in BUDGETS}
        record_result("choosing", task=task_directory.name, strategy=strategy, curve=curve)
