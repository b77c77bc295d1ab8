"""Models of every released format give the results that they gave when they were released."""

from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import pytest
import torch

import octlearn
from octlearn.networks.factory import load_network

STORED = Path(__file__).parents[1] / "stored"
SCANS = STORED / "format-1" / "synthetic.npz"
# The stored results are from OpenCV 5, which interpolates more finely than OpenCV 4.
TOLERANCE = 0.03 if cv2.__version__.startswith("4.") else 2e-3
NETWORKS = ["format-1/network", "format-2/network", "format-3/network"]


@pytest.mark.parametrize("name", [*NETWORKS, "format-1/hog-svm", "format-4/network"])
def test_stored_predictions(name):
    model = octlearn.load(STORED / name)
    expected = pd.read_csv(STORED / f"{name}.csv", keep_default_na=False)
    pd.testing.assert_frame_equal(model.predict(SCANS)[list(expected)], expected, check_dtype=False, atol=TOLERANCE)
    assert len(model.record.labeled.patients) == 30


@pytest.mark.parametrize("name", NETWORKS)
def test_stored_review_reasons(name):
    expected = pd.read_csv(STORED / "review-reasons" / "expected.csv", keep_default_na=False)
    predictions = octlearn.predict(STORED / name, STORED / "review-reasons" / "synthetic.npz")
    assert list(predictions.review) == list(expected.review[expected.model == name])


@pytest.mark.parametrize("name", NETWORKS)
def test_stored_torch_weights(name):
    model = octlearn.load(STORED / name)
    with np.load(SCANS) as arrays:
        images = np.concatenate([model.prepare(pixels) for pixels in next(iter(arrays.values()))])
    logits = load_network(model).eval()(torch.from_numpy(images))[0].detach()
    expected = pd.read_csv(STORED / f"{name}.csv").filter(like="p_")
    # The format 3 graph is int8, and its torch network is float32.
    np.testing.assert_allclose((logits / model.card.temperature).softmax(1), expected, atol=0.02)


def test_stored_prediction_on_an_export():
    export = STORED / "format-4" / "synthetic-export.png"
    expected = pd.read_csv(export.with_suffix(".csv"))
    predictions = octlearn.predict(STORED / "format-4" / "network", export)
    np.testing.assert_allclose(predictions[list(expected)], expected, atol=TOLERANCE)


@pytest.mark.parametrize("name", NETWORKS)
def test_earlier_formats_do_not_use_the_locator(name, tmp_path):
    octlearn.load(STORED / name).save(tmp_path / "copy")
    assert not octlearn.load(tmp_path / "copy").card.preprocessing.locate
