import shutil

import cv2
import numpy as np
import pandas as pd
import pytest
import vendor_files
from hypothesis import given
from hypothesis import strategies as st
from samples import OTHER_SCANNER, SMALL_SCANNER, make_scan, make_textured_scan, save_image, write_dataset

import octlearn
from octlearn.scans.loading import load_scans
from octlearn.scans.splits import sample_holdout_mask


def count_findings(*data):
    return {finding.kind: finding.count for finding in octlearn.audit(*data).findings}


def test_duplicate_detection(tmp_path):
    for key in range(12):
        save_image(tmp_path / f"{key}.png", make_textured_scan(key))
    shutil.copy(tmp_path / "0.png", tmp_path / "0-copy.png")
    save_image(tmp_path / "1-saved.jpg", make_textured_scan(1), quality=75)
    save_image(tmp_path / "2-resized.png", cv2.resize(make_textured_scan(2), (256, 224), interpolation=cv2.INTER_AREA))
    save_image(tmp_path / "3-cropped.png", make_textured_scan(3)[25:-10, 40:-15])
    save_image(
        tmp_path / "4-both.jpg",
        cv2.resize(make_textured_scan(4)[20:, :-40], None, fx=0.8, fy=0.8, interpolation=cv2.INTER_AREA),
        quality=90,
    )
    save_image(tmp_path / "8-mirrored.jpg", make_textured_scan(8)[:, ::-1], quality=90)
    for key in (5, 6, 7):
        save_image(tmp_path / f"{key}-again.png", make_textured_scan(key, exposure=1))
    (found,) = (finding for finding in octlearn.audit(tmp_path).findings if finding.kind == "duplicates")
    groups = [([path[len(str(tmp_path)) + 1] for path in item["scans"]], item["exact"]) for item in found.items]
    assert groups == [([key, key], key == "0") for key in "012348"]


def test_finding_kinds(tmp_path):
    for index in range(8):
        save_image(tmp_path / "train" / "DME" / f"DME-100{index}-1.png", make_scan("DME", index))
    save_image(tmp_path / "test" / "CNV" / "CNV-1000-2.png", make_scan("DRUSEN"))
    save_image(tmp_path / "test" / "CNV" / "CNV-2000-1.png", make_scan("DME", 1))
    save_image(tmp_path / "train" / "DME" / "DME-3000-1.png", make_scan() * 0)
    (tmp_path / "train" / "DME" / "DME-4000-1.png").write_text("not a picture")
    kinds = "shared-patients duplicates duplicates-across-splits duplicates-across-patients conflicting-labels"
    assert count_findings(tmp_path) == dict.fromkeys([*kinds.split(), "class-imbalance", "broken", "blank"], 1)
    assert count_findings(tmp_path / "train", tmp_path / "test") == count_findings(tmp_path)
    assert "What to do" in str(octlearn.audit(tmp_path))


def test_image_size_shortcut(tmp_path):
    for index in range(15):
        save_image(tmp_path / "DME" / f"{index}.png", make_scan("DME", index, OTHER_SCANNER))
        save_image(tmp_path / "NORMAL" / f"{index}.png", make_scan("NORMAL", index, SMALL_SCANNER))
    (found,) = (finding for finding in octlearn.audit(tmp_path).findings if finding.kind == "shortcuts")
    assert {"cue": "image size", "balanced_accuracy": 1, "chance": 0.5} in found.items
    assert "scanner" not in str(found.items)


@pytest.mark.parametrize("labeled", [0, 30])
def test_split_has_no_leak(tmp_path, labeled):
    sheet = write_dataset(tmp_path / "scans", "s", 30, labeled)
    with sheet.open("a") as stream:
        for index in range(10):
            shutil.copy(sheet.parent / f"s{index:03}.png", sheet.parent / f"copy{index}.png")
            stream.write(f"copy{index}.png,,other{index}\n")
    octlearn.split(sheet, tmp_path / "out", test=0.3)
    sheets = [tmp_path / "out" / name for name in ("train.csv", "test.csv")]
    train, test = (load_scans(path).table for path in sheets)
    assert sorted([*train.path, *test.path]) == sorted(load_scans(sheet).table.path)
    assert 10 <= len(test) <= 14
    assert set(test.label) == set(train.label)
    assert not count_findings(*sheets).keys() & {"shared-patients", "duplicates-across-splits"}
    with pytest.raises(octlearn.OctlearnError, match="already there"):
        octlearn.split(sheet, tmp_path / "out")


def test_split_preserves_volumes(tmp_path):
    (directory := tmp_path / "scans" / "DME").mkdir(parents=True)
    cubes = np.array([make_scan(key=key) for key in range(12)]).reshape(4, 3, *make_scan().shape)
    vendor_files.write_e2e(directory / "a.e2e", [("A", "R", cubes[0]), ("B", "L", cubes[1])])
    vendor_files.write_xml_export(directory / "export", cubes[2])
    np.save(directory / "c.npy", cubes[3])
    octlearn.split(tmp_path / "scans", tmp_path / "out", test=0.5)

    def load_metadata(*data):
        table = pd.concat([load_scans(part).table for part in data]).sort_values(["path", "frame"], ignore_index=True)
        return table.assign(volume=pd.factorize(table.volume)[0])

    pd.testing.assert_frame_equal(load_metadata(*(tmp_path / "out").iterdir()), load_metadata(tmp_path / "scans"))


@given(st.integers(0, 2**31), st.floats(0.1, 0.9))
def test_holdout_is_stratified_by_group(seed, fraction):
    rng = np.random.default_rng(seed)
    groups = rng.integers(0, 200, 600)
    labels = pd.Series(rng.choice(["a", "b", ""], 200, p=[0.6, 0.25, 0.15])[groups])
    held = pd.Series(sample_holdout_mask(labels, groups, fraction, rng))
    assert (held.groupby(groups).nunique() == 1).all()
    assert held.groupby(labels).mean().to_numpy() == pytest.approx(fraction, abs=0.06)
