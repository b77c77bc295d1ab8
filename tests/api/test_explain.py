import numpy as np
import pytest
import torch
from PIL import Image
from samples import (
    FAST_TRAIN_OPTIONS,
    FULL_RESOLUTION_MODEL,
    SMALL_SCANNER,
    make_scan,
    run_command,
    save_image,
)

import octlearn
from octlearn import OctlearnError
from octlearn.networks.gradients import TorchGradients
from octlearn.saliency.cam import CamGenerator, compute_grad_cam
from octlearn.saliency.gradients import create_gradient_function
from octlearn.scans.loading import load_scans
from octlearn.scans.synthetic import generate_scan_with_mask


def test_heatmaps_peak_on_the_lesion(tmp_path):
    # A stored model, so that the result does not depend on how training goes on this CPU.
    model = octlearn.load(FULL_RESOLUTION_MODEL)
    rng = np.random.default_rng(1)
    cases = [generate_scan_with_mask(label, rng, SMALL_SCANNER) for label in ("DME", "DRUSEN", "NORMAL") * 10]
    table = model.explain([pixels for pixels, _ in cases] + [make_scan() * 0], tmp_path / "maps", raw=True)
    *heatmaps, blank = (np.load(image.replace(".png", ".npy")) for image in table.picture)
    is_correct = [mask.flat[heatmap.argmax()] for heatmap, (_, mask) in zip(heatmaps, cases, strict=True) if mask.any()]
    assert np.mean(is_correct) >= 0.9
    assert (
        np.median([heatmap.max() for heatmap in heatmaps[2::3]])
        < 0.15
        < 0.7
        < np.median([heatmap.max() for heatmap in heatmaps[::3]])
    )
    assert not blank.any()


def test_grad_cam_is_the_papers_equation():
    maps, gradient = torch.randn(2, 1, 3, 4, 5, generator=torch.Generator().manual_seed(0))
    expected = sum(gradient[0, k].mean() * maps[0, k] for k in range(3)).clamp(min=0)
    np.testing.assert_allclose(compute_grad_cam(maps[0].numpy(), gradient[0].numpy()), expected, atol=1e-6)


def test_output_layout(model, tmp_path):
    data = tmp_path / "data"
    for name in ("a/x.png", "a/x.jpg", "b/x.png"):
        save_image(data / name, make_scan("DME"))
    np.save(data / "cube.npy", np.stack([make_scan(key=key) for key in range(5)]))
    for _ in range(2):
        result = run_command(
            "explain", model.path, data, "--out", data / "maps", "--raw", "--class", "dme", "--compare", model.path
        )
        assert result.returncode == 0, result.stderr
    pictures = sorted(path.relative_to(data / "maps").as_posix() for path in (data / "maps").rglob("*.png"))
    assert pictures == [
        "a/x (2).png",
        "a/x.png",
        "b/x.png",
        *(f"cube_00{n}.png" for n in range(1, 6)),
        "cube_overview.png",
    ]
    assert np.load(data / "maps/b/x.npy").shape == make_scan().shape
    assert Image.open(data / "maps/b/x.png").size == (2 * SMALL_SCANNER.width, SMALL_SCANNER.height)
    assert len(load_scans(data)) == 8


@pytest.mark.parametrize(
    ("out", "options", "message"),
    [
        ("data", {}, "the scans lie in it"),
        ("other", {}, "would replace"),
        ("new", {"class_name": "CNV"}, "no such class"),
        ("new", {"kind": "magic"}, "no such map"),
    ],
)
def test_invalid_input_changes_nothing(model, tmp_path, out, options, message):
    files = [save_image(tmp_path / directory / "x.png") for directory in ("data", "other")]
    before = [file.read_bytes() for file in files]
    with pytest.raises(OctlearnError, match=message):
        model.explain(tmp_path / "data", tmp_path / out, **options)
    assert [path.read_bytes() for path in sorted(tmp_path.rglob("*")) if path.is_file()] == before


@pytest.mark.parametrize(("backbone", "cut"), [("resnet10t", False), ("test_vit", False), ("test_vit", True)])
def test_cam_on_any_backbone(backbone, cut, target_sheet):
    """A map must follow the scan's content and depend on the class, whatever the architecture."""
    settings = {"height": 64, "width": 96, "pretrained": False, "cut": cut, "batch": 4}
    options = {"backbone": backbone, "set": settings, "method": "supervised", "preset": "default"}
    model = octlearn.train(target_sheet, **FAST_TRAIN_OPTIONS | options)
    images = np.zeros((2, 64, 96), np.uint8)
    images[0, :, :24] = images[1, :, -24:] = np.random.default_rng(0).integers(100, 256, (64, 24))
    evidence = sum(CamGenerator(model)(images, np.array([index] * 2)) for index in range(3))
    left, right = evidence[..., :48].sum((1, 2)), evidence[..., 48:].sum((1, 2))
    assert list(left > 10 * right) == [True, False]
    assert list(right > 10 * left) == [False, True]
    grad_cams = CamGenerator(model, "grad-cam")(images[[0, 0, 0]], np.arange(3))
    assert grad_cams.max() == 1
    assert np.ptp(grad_cams, axis=0).max() > 0.5


def test_closed_form_gradient_matches_autograd():
    model = octlearn.load(FULL_RESOLUTION_MODEL)
    images = (255 * np.concatenate([model.prepare(make_scan(label)) for label in ("DME", "DRUSEN")])[:, 0]).round()
    arguments = images.astype(np.uint8), np.array([[1, 0, -1], [0, 2, 0]], np.float32)
    reference = TorchGradients(model)
    reference._network.use_bfloat16 = False
    for actual, expected in zip(create_gradient_function(model)(*arguments), reference(*arguments), strict=True):
        assert np.isclose(actual, expected, atol=1e-4).mean() > 0.999
