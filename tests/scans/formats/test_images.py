import cv2
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from PIL import Image
from samples import make_scan, read_pixels, save_image

from octlearn.errors import NotAScan, OctlearnError, UnreadableScan
from octlearn.scans.formats.grayscale import convert_to_grayscale, validate_pixels
from octlearn.scans.loading import load_scans

GRAY = make_scan("DME")
WIDE = GRAY.astype(np.uint16)
RGB = np.dstack([GRAY] * 3)


def save_with_shuffled_palette(path):
    order = np.random.default_rng(0).permutation(256).astype(np.uint8)
    image = Image.fromarray(np.argsort(order).astype(np.uint8)[GRAY])
    image.putpalette(np.repeat(order, 3).tolist())
    image.save(path)


def save_with_exif_rotation(path):
    exif = Image.Exif()
    exif[0x0112] = 6
    save_image(path, np.rot90(GRAY), exif=exif)


WRITERS = {
    "a.PNG": lambda path: save_image(path, GRAY),
    "a.bmp": lambda path: save_image(path, RGB),
    "alpha.png": lambda path: save_image(path, np.dstack([RGB, np.full_like(GRAY, 255)])),
    "gray-alpha.png": lambda path: save_image(path, np.dstack([GRAY, np.full_like(GRAY, 255)])),
    "palette.png": save_with_shuffled_palette,
    "palette.tif": save_with_shuffled_palette,
    "exif.png": save_with_exif_rotation,
    "16.png": lambda path: save_image(path, WIDE * 257),
    "12.png": lambda path: save_image(path, WIDE << 4),
    "12-rgb.png": lambda path: cv2.imwrite(str(path), np.dstack([WIDE << 4] * 3)),
    "12.tif": lambda path: tifffile.imwrite(path, (GRAY / 255 * 4095).round().astype(np.uint16), byteorder=">"),
    "lzw.TIFF": lambda path: save_image(path, RGB, compression="tiff_lzw"),
    "planes.tif": lambda path: tifffile.imwrite(path, [WIDE * 257] * 3, photometric="rgb", planarconfig="separate"),
    "inverted.tif": lambda path: tifffile.imwrite(path, 255 - GRAY, photometric="miniswhite"),
    "float.tif": lambda path: tifffile.imwrite(path, GRAY / 255),
    "float-255.tif": lambda path: tifffile.imwrite(path, GRAY.astype(np.float32)),
    "a.npy": lambda path: np.save(path, np.asfortranarray(GRAY / np.float32(255))),
    "a.npz": lambda path: np.savez_compressed(path, scan=RGB),
    "png-named.jpg": lambda path: save_image(path, GRAY, format="PNG"),
}


@pytest.mark.parametrize("name", WRITERS)
def test_lossless_encodings_give_equal_pixels(tmp_path, name):
    WRITERS[name](tmp_path / name)
    np.testing.assert_array_equal(read_pixels(tmp_path / name), [GRAY])


def test_tiff_pages_are_slices(tmp_path):
    slices = [make_scan(key=key) for key in range(3)]
    with tifffile.TiffWriter(tmp_path / "cube.tif") as tiff:
        for pixels in slices:
            tiff.write(pixels)
        tiff.write(GRAY[::4, ::4], subfiletype=1)
    np.testing.assert_array_equal(read_pixels(tmp_path), slices)
    assert list(load_scans(tmp_path).table.slice) == [1, 2, 3]


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.bmp", "a.tif", "a.npy", "a.npz"])
def test_truncated_file_is_refused(tmp_path, name):
    path = tmp_path / name
    stack = np.stack([GRAY] * 6)
    {"tif": tifffile.imwrite, "npy": np.save, "npz": np.savez}.get(name[2:], lambda *_: save_image(path))(path, stack)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(OctlearnError, match="truncated"):
        read_pixels(path)


def test_pickled_arrays_are_refused(tmp_path):
    np.save(tmp_path / "a.npy", np.empty((9, 9), object))
    with pytest.raises(OctlearnError, match="pickled"):
        load_scans(tmp_path)


def test_octmnist(tmp_path):
    stack = np.stack([make_scan(key=key)[:28, :28] for key in range(6)])
    np.savez(
        tmp_path / "octmnist.npz",
        train_images=stack[:4],
        train_labels=[[0], [1], [2], [3]],
        test_images=stack[4:],
        test_labels=[[3], [0]],
    )
    table = load_scans(tmp_path / "octmnist.npz").table
    assert list(table.label) == ["CNV", "DME", "DRUSEN", "NORMAL", "NORMAL", "CNV"]
    assert list(table.split) == ["train"] * 4 + ["test"] * 2
    assert not table.volume.any()
    np.testing.assert_array_equal(read_pixels(tmp_path), stack)


def test_fundus_photo_detection():
    with pytest.raises(NotAScan, match="fundus"):
        validate_pixels(np.full((64, 64, 3), (190, 90, 40), np.uint8))
    assert validate_pixels(cv2.applyColorMap(GRAY, cv2.COLORMAP_HOT)[..., ::-1]).shape == (*GRAY.shape, 3)


@given(
    arrays.arrays(
        st.sampled_from(["u1", "u2", "i2", "u4", "f4", "?"]), arrays.array_shapes(min_dims=1, max_dims=3, max_side=10)
    )
)
def test_any_array_converts_or_raises(pixels):
    try:
        gray = convert_to_grayscale(validate_pixels(pixels))
    except (UnreadableScan, NotAScan):
        return
    assert (gray.dtype, gray.shape) == (np.uint8, pixels.shape[:2])


# For each value of the tag, how TIFF 6.0 says that an upright image is stored: the side of row 0, then of column 0.
STORED_ORIENTATIONS = {
    2: lambda pixels: pixels[:, ::-1],  # top, right
    3: lambda pixels: pixels[::-1, ::-1],  # bottom, right
    4: lambda pixels: pixels[::-1],  # bottom, left
    5: lambda pixels: pixels.T,  # left, top
    6: lambda pixels: pixels.T[::-1],  # right, top
    7: lambda pixels: pixels.T[::-1, ::-1],  # right, bottom
    8: lambda pixels: pixels.T[:, ::-1],  # left, bottom
}


@pytest.mark.parametrize("orientation", STORED_ORIENTATIONS)
def test_tiff_orientation_tag(tmp_path, orientation):
    stored = STORED_ORIENTATIONS[orientation](GRAY)
    tifffile.imwrite(tmp_path / "a.tif", stored, extratags=[(274, "H", 1, orientation)])
    np.testing.assert_array_equal(read_pixels(tmp_path), [GRAY])


@pytest.mark.parametrize("mode", ["CMYK", "YCbCr"])
def test_tiff_color_spaces(tmp_path, mode):
    Image.fromarray(GRAY).convert(mode).save(tmp_path / "a.tif")
    np.testing.assert_array_equal(read_pixels(tmp_path), [GRAY])


@pytest.mark.parametrize("options", [{"imagej": True}, {"imagej": True, "byteorder": ">"}, {}])
def test_tiff_stack_with_one_directory(tmp_path, options):
    slices = np.stack([make_scan(key=key) for key in range(5)])
    tifffile.imwrite(tmp_path / "a.tif", slices.astype(np.uint16) * 257, truncate=True, **options)
    np.testing.assert_array_equal(read_pixels(tmp_path), slices)


def test_npy_with_slices_last(tmp_path):
    slices = np.stack([make_scan(key=key) for key in range(25)])
    np.save(tmp_path / "a.npy", np.ascontiguousarray(np.moveaxis(slices, 0, 2)))
    np.testing.assert_array_equal(read_pixels(tmp_path), slices)
