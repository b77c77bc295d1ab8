"""The stock baseline: a timm ResNet-50 fine-tuned in float32 on every label, with timm's own transforms.

python benchmarks/stock.py TEST.csv TRAIN.csv...
"""

import json
import sys
import time
from pathlib import Path

import pandas as pd
import timm
import torch
from PIL import Image
from sklearn.metrics import balanced_accuracy_score

STEPS, BATCH = 150, 16


def labeled(sheet: str) -> pd.DataFrame:
    table = pd.read_csv(sheet, dtype=str).dropna(subset="label")
    return table.assign(path=[Path(sheet).parent / path for path in table.path])


def main(test_sheet: str, *train_sheets: str) -> None:
    started = time.perf_counter()
    torch.manual_seed(0)
    train, test = pd.concat(map(labeled, train_sheets)), labeled(test_sheet)
    labels, classes = pd.factorize(train.label)
    targets = torch.tensor(labels)
    network = timm.create_model("resnet50.tv_in1k", pretrained=True, num_classes=len(classes))
    config = timm.data.resolve_model_data_config(network)
    # timm's usual crop, down to 8% of the picture, would often lose the lesion.
    augment = timm.data.create_transform(**config, is_training=True, scale=(0.6, 1))
    optimizer = torch.optim.AdamW(network.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 3e-4, total_steps=STEPS)
    for _ in range(STEPS):
        rows = torch.multinomial(1 / targets.bincount()[targets], BATCH)
        images = torch.stack([augment(Image.open(path).convert("RGB")) for path in train.path.iloc[rows.tolist()]])
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(network(images), targets[rows]).backward()
        optimizer.step()
        schedule.step()
    seconds = time.perf_counter() - started

    network.eval()
    transform = timm.data.create_transform(**config)
    predictions = []
    with torch.no_grad():
        for first in range(0, len(test), BATCH):
            images = torch.stack([transform(Image.open(path).convert("RGB")) for path in test.path[first:][:BATCH]])
            predictions += list(classes[network(images).argmax(1).numpy()])
    score = balanced_accuracy_score(test.label, predictions)
    print(json.dumps({"balanced_accuracy": round(score, 4), "seconds": round(seconds, 1)}))


if __name__ == "__main__":
    main(*sys.argv[1:])
