import re
import shlex
from pathlib import Path

import pandas as pd
from samples import WITHOUT_TORCH, run_command

TUTORIAL = Path(__file__).parents[2] / "docs" / "tutorial.md"


def test_tutorial_runs_without_torch(tmp_path):
    commands = "".join(re.findall(r"```sh\n(.*?)```", TUTORIAL.read_text("utf-8"), re.DOTALL)).splitlines()
    commands += [
        "octlearn explain model clinic/S001/2024-01-01_OS.dcm --out maps",
        "octlearn export model --out m.onnx",
    ]
    for command in commands:
        result = run_command(*shlex.split(command)[1:], python=WITHOUT_TORCH, cwd=tmp_path)
        assert result.returncode == 0, result.stderr

    eyes = pd.read_csv(tmp_path / "eyes.csv", keep_default_na=False)
    grading = pd.read_excel(tmp_path / "clinic" / "grading.xlsx").sort_values(["Patient ID", "Visit date", "Eye"])
    for finding in ("DME", "Drusen"):
        assert (eyes.prediction.str.contains(finding) == grading[finding].to_numpy()).mean() > 0.9
    assert re.fullmatch(r"DME \(3 slices, best: slice [345]\)", eyes.findings[1])
    assert "Age: " in (tmp_path / "report.files" / "subgroups.csv").read_text("utf-8")
    assert len(list((tmp_path / "maps").glob("*.png"))) == 8

    result = run_command("train", "sheets/train.csv", "--out", "m", "--steps", 5, python=WITHOUT_TORCH, cwd=tmp_path)
    assert result.returncode and 'pip install ".[torch]"' in result.stderr and "Traceback" not in result.stderr
