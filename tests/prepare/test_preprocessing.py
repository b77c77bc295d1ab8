import cv2
import numpy as np
import pytest
from samples import make_scan, save_image

from octlearn.prepare import cache, stream
from octlearn.prepare.fingerprint import compute_fingerprint, match_fingerprints
from octlearn.prepare.preprocessing import PreprocessingConfig, preprocess_scan
from octlearn.prepare.retina import WHOLE_SCAN
from octlearn.scans.loading import load_scans
from octlearn.scans.synthetic import SCANNER_A

HEIGHT, WIDTH = SCANNER_A.height, SCANNER_A.width


def tilt_scan(pixels, fill=12):
    return cv2.warpAffine(pixels, np.array([[1, 0, 0], [0.25, 1, -48.0]]), (WIDTH, HEIGHT), borderValue=fill)


DISTORTIONS = {
    "none": lambda pixels: pixels,
    "tilt": tilt_scan,
    "white wedges": lambda pixels: tilt_scan(pixels, 255),
    "white frame": lambda pixels: np.pad(pixels, ((30, 30), (6, 6)), constant_values=255),
    "noisy vitreous": lambda pixels: (
        (pixels * 0.6 + np.random.default_rng(0).gamma(3, 15, pixels.shape)).clip(0, 255).astype(np.uint8)
    ),
}


@pytest.mark.parametrize("label", ["NORMAL", "DME"])
@pytest.mark.parametrize("distortion", DISTORTIONS)
def test_retina_is_flattened(distortion, label):
    image = preprocess_scan(DISTORTIONS[distortion](make_scan(label, 1, SCANNER_A)), PreprocessingConfig()).image
    smooth = cv2.blur(image, (15, 7))[:, 12:-12]
    outer_band = smooth[64:].argmax(axis=0) + 64
    assert np.ptp(np.percentile(outer_band, [10, 90])) <= 8
    assert 80 < np.median(outer_band) < 110
    assert smooth[:3].mean() < 50 < smooth[40:100].mean()


@pytest.mark.parametrize(
    "pixels",
    [
        np.zeros((99, 99)),
        np.full((99, 99), 255),
        np.random.default_rng(0).normal(99, 30, (300, 300)),
        np.mgrid[:200, :200][0],
    ],
    ids=["black", "white", "noise", "gradient"],
)
def test_no_retina_keeps_the_whole_scan(pixels):
    prepared = preprocess_scan(pixels.clip(0, 255).astype(np.uint8), PreprocessingConfig())
    assert prepared.region == WHOLE_SCAN
    assert prepared.image.shape == (112, 320)


@pytest.mark.parametrize("straighten", [True, False])
def test_inverse_mapping(straighten):
    pixels = tilt_scan(make_scan("DME", 1, SCANNER_A))
    prepared = preprocess_scan(pixels, PreprocessingConfig(straighten=straighten))
    restored = prepared.map_to_original(prepared.image, PreprocessingConfig(straighten=straighten))
    assert restored.shape == pixels.shape
    fit = cv2.matchTemplate(pixels.astype(np.float32), restored[5:-5, 5:-5], cv2.TM_CCOEFF_NORMED)
    assert np.unravel_index(fit.argmax(), fit.shape) == (5, 5)
    assert fit.max() > 0.9


def test_fingerprints_match_resized_copies():
    scans = [make_scan(key=key, scanner=SCANNER_A) for key in range(20)] + [np.zeros((99, 99), np.uint8)]
    copies = [cv2.resize(pixels, (256, 224), interpolation=cv2.INTER_AREA) for pixels in scans]
    pairs = match_fingerprints(*(np.array(list(map(compute_fingerprint, side))) for side in (scans, copies)))
    assert pairs.tolist() == [[index, index] for index in range(20)]


class TestCache:
    @pytest.fixture(autouse=True)
    def count_calls(self, tmp_path, monkeypatch):
        monkeypatch.setenv("OCTLEARN_CACHE", str(tmp_path / "cache"))
        self.calls = []
        monkeypatch.setattr(stream, "preprocess_scan", lambda *args: self.calls.append(1) or preprocess_scan(*args))

    def read(self, path, **settings):
        return [
            prepared
            for _, prepared in stream.iter_preprocessed_scans(load_scans(path), PreprocessingConfig(**settings))
        ]

    def test_key_is_content_and_settings(self, tmp_path):
        (first,) = self.read(save_image(tmp_path / "a.png"))
        (second,) = self.read(save_image(tmp_path / "renamed.png"))
        assert len(self.calls) == 1
        np.testing.assert_equal(vars(first), vars(second))
        self.read(tmp_path / "a.png", width=64)
        self.read(save_image(tmp_path / "a.png", make_scan("DME")))
        assert len(self.calls) == 3

    def test_corrupt_entries_are_recomputed(self, tmp_path):
        np.save(tmp_path / "cube.npy", [make_scan(key=key) for key in range(5)])
        before = self.read(tmp_path / "cube.npy")
        for entry in sorted((tmp_path / "cache").glob("*/*/*"))[:3]:
            entry.write_bytes(entry.read_bytes()[:-9] + b"x" * 9)
        np.testing.assert_equal([vars(s) for s in self.read(tmp_path / "cube.npy")], [vars(s) for s in before])

    def test_unwritable_cache_is_ignored(self, tmp_path):
        (tmp_path / "cache").write_text("a file in its place")
        assert len(self.read(save_image(tmp_path / "a.png"))) == 1

    def test_old_entries_are_evicted(self, tmp_path, monkeypatch):
        monkeypatch.setattr(cache, "MAX_BYTES", 0)
        self.read(save_image(tmp_path / "a.png"))
        (entry,) = (tmp_path / "cache").glob("*/*/*")
        entry.rename(entry.with_name("old"))
        self.read(tmp_path / "a.png")
        assert list(entry.parent.iterdir()) == [entry]


def test_center_crop_matches_torchvision():
    from torchvision import transforms

    pixels, config = (
        cv2.blur(make_scan("DME", 1, SCANNER_A), (5, 5)),
        PreprocessingConfig(224, 224, False, center_crop=True),
    )
    expected = transforms.Compose([transforms.ToPILImage(), transforms.Resize(256), transforms.CenterCrop(224)])(pixels)
    scan = preprocess_scan(pixels, config)
    assert np.abs(scan.image - np.asarray(expected, float)).mean() < 2
    heatmap = scan.map_to_original(np.ones((7, 7)), config)
    assert heatmap[HEIGHT // 2, WIDTH // 2] == 1 and not heatmap[:, :80].any()
