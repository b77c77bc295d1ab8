"""Reference values for a port of a model, from raw pixels to probabilities. The scans are synthetic."""

import io

import numpy as np

from octlearn.prepare.preprocessing import PreprocessingConfig, preprocess_scan
from octlearn.scans.synthetic import CLASSES, SCANNER_A, generate_scan
from octlearn.utils.onnx import create_session

_SCANS_PER_CLASS = 2


def build_test_vectors(standalone_graph: bytes, preprocessing: PreprocessingConfig) -> bytes:
    """Return an .npz file with the arrays `pixels`, `images` and the graph's outputs, each with one row per scan."""
    rng = np.random.default_rng(0)
    pixels = np.stack([generate_scan(label, rng, SCANNER_A) for label in CLASSES * _SCANS_PER_CLASS])
    images = np.stack([preprocess_scan(scan, preprocessing).image for scan in pixels])[:, None] / np.float32(255)
    session, content = create_session(standalone_graph), io.BytesIO()
    names = [output.name for output in session.get_outputs()]
    outputs = dict(zip(names, session.run(names, {"images": images}), strict=True))
    np.savez_compressed(content, pixels=pixels, images=images, **outputs)
    return content.getvalue()
