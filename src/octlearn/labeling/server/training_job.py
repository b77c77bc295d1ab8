"""The Train button: `train` in a process of its own."""

import itertools
import json
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from octlearn.model.saved import REPORT_SUFFIX
from octlearn.utils.paths import get_sidecar_path

_WORKER_MODULE = "octlearn.labeling.server.training_worker"


class TrainingJob:
    """Trains on the sheet with `options`, which are keyword arguments of `train`.

    Attributes:
        status: What the page shows: `state` (idle, running, failed or done), `text`, `fraction` and `warnings`.
    """

    def __init__(self, sheet_path: Path, options: Mapping[str, Any]) -> None:
        self._sheet_path, self._options = sheet_path, options
        self._process: subprocess.Popen[bytes] | None = None
        self.status: dict[str, Any] = {"state": "idle"}

    def find_report(self) -> Path | None:
        """Return the report of the newest model of this sheet, also from before a restart."""
        reports = self._sheet_path.parent.glob(f"*{REPORT_SUFFIX}")
        prefix = f"{self._sheet_path.stem}-model"
        matching = [path for path in reports if path.name.removesuffix(REPORT_SUFFIX).rstrip("-0123456789") == prefix]
        return max(matching, key=lambda path: path.stat().st_mtime_ns, default=None)

    def start(self) -> None:
        if self.status["state"] == "running":
            return
        model_directory = next(path for path in self._iter_model_directories() if not path.exists())
        arguments = json.dumps(self._list_arguments() | {"out": model_directory}, default=str)
        # -P keeps the working directory, which may contain anything, off the import path.
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", _WORKER_MODULE, arguments], stdout=subprocess.PIPE
        )
        self.status = {"state": "running", "text": "Starting"}
        threading.Thread(target=self._follow_events, args=(self._process, model_directory), daemon=True).start()

    def stop(self) -> None:
        """Kill the process. Its checkpoint stays, and the same labels resume from it."""
        if self._process:
            self._process.kill()

    def _list_arguments(self) -> dict[str, Any]:
        return {"data": self._sheet_path, **self._options}

    def _iter_model_directories(self) -> Iterator[Path]:
        first = self._sheet_path.with_name(f"{self._sheet_path.stem}-model")
        return itertools.chain([first], (get_sidecar_path(first, f"-{number}") for number in itertools.count(2)))

    def _follow_events(self, process: subprocess.Popen[bytes], model_directory: Path) -> None:
        warnings, error = [], "Training was stopped. Press Train to resume."
        with process:
            for event in (json.loads(line) for line in process.stdout or () if line.startswith(b'{"')):
                if "warning" in event:
                    warnings.append(event["warning"])
                elif "error" in event:
                    error = event["error"]
                else:
                    self.status = {"state": "running", "warnings": warnings, **event}
        state, text = ("failed", error) if process.returncode else ("done", f"The model is in {model_directory}.")
        self.status = {"state": state, "text": text, "warnings": warnings}
