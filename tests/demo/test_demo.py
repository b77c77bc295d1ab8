import re

import pytest
from samples import run_command

from octlearn import OctlearnError
from octlearn.demo.run import run_demo


def test_demo(tmp_path):
    result = run_command("demo", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert float(re.search(r"Balanced accuracy +([\d.]+)%", result.stdout)[1]) > 85
    assert "synthetic" in result.stdout
    assert (tmp_path / "octlearn-demo" / "predictions.csv").exists()


def test_demo_refuses_an_occupied_directory(tmp_path):
    (tmp_path / "new.csv").write_text("mine")
    with pytest.raises(OctlearnError, match="other files"):
        run_demo(tmp_path)
