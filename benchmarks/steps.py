"""Seconds for a step of dsan-pl and of vat, beside a plain float32 PyTorch loop on the same network and batch.

    python benchmarks/steps.py DATA/tasks/to-optovue30/1

Each side runs in a process of its own. The plain loop gets its batches for free, and the first step is not counted.
"""

import statistics
import sys
import time
from collections.abc import Callable

import torch
from measure import measure_command, record_result
from torch.nn.functional import cross_entropy
from torchvision import models

import octlearn
from octlearn.methods.losses.lmmd import compute_lmmd
from octlearn.methods.losses.pseudo_label import compute_pseudo_label_loss
from octlearn.methods.losses.vat import compute_vat_loss

STEPS = {"dsan-pl": 4, "vat": 3}


def build_plain_dsan_pl() -> tuple[torch.nn.Module, Callable[[], torch.Tensor]]:
    body, head = models.resnet50(), torch.nn.Linear(2048, 3)
    body.fc = torch.nn.Identity()
    source, target, labels = torch.rand(32, 3, 224, 224), torch.rand(32, 3, 224, 224), torch.randint(3, (32,))

    def loss() -> torch.Tensor:
        actual, reference_value = body(source), body(target)
        adaptation = compute_lmmd(actual, labels, reference_value, head(reference_value).softmax(1))
        return (
            cross_entropy(head(actual), labels)
            + 0.5 * adaptation
            + 0.3 * compute_pseudo_label_loss(head(reference_value), 0.96)
        )

    return torch.nn.ModuleList([body, head]), loss


def build_plain_vat() -> tuple[torch.nn.Module, Callable[[], torch.Tensor]]:
    network = models.vgg16(num_classes=3)
    labeled, unlabeled, labels = torch.rand(8, 3, 224, 224), torch.rand(32, 3, 224, 224), torch.randint(3, (8,))
    return network, lambda: cross_entropy(network(labeled), labels) + 2 * compute_vat_loss(network, unlabeled, 3, 0.04)


def time_plain_loop(method: str, draw: str) -> list[float]:
    network, loss = build_plain_vat() if method == "vat" else build_plain_dsan_pl()
    optimizer = torch.optim.SGD(network.parameters(), lr=0.001, momentum=0.9)
    seconds = []
    for _ in range(STEPS[method]):
        started = time.perf_counter()
        optimizer.zero_grad()
        value = loss()
        value.backward()
        optimizer.step()
        # Reading the value waits for a GPU.
        value.item()
        seconds.append(time.perf_counter() - started)
    return seconds


def time_octlearn(method: str, draw: str) -> list[float]:
    model = octlearn.train(f"{draw}/train.csv", source=f"{draw}/source.csv", method=method, steps=STEPS[method])
    return [step["seconds"] for step in model.record.history]


if __name__ == "__main__":
    draw, *one = sys.argv[1:]
    if one:
        print(statistics.median({"plain": time_plain_loop, "ours": time_octlearn}[one[0]](one[1], draw)[1:]))
    else:
        for method in STEPS:
            times = {
                side: float(measure_command(sys.executable, __file__, draw, side, method).output)
                for side in ("plain", "ours")
            }
            record_result(
                "steps",
                method=method,
                **{k: round(v, 2) for k, v in times.items()},
                ratio=round(times["plain"] / times["ours"], 2),
            )
