"""A run's state on disk, from which a killed run resumes."""

import json
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from octlearn.utils.atomic import write_atomically
from octlearn.utils.logging import log_info

_MIN_INTERVAL_SECONDS = 10
# However large the network is, saving takes at most about this fraction of a run.
_MAX_TIME_FRACTION = 0.02

TensorGroups = dict[str, dict[str, Tensor]]


class Checkpoint:
    """Named groups of tensors, and metadata as JSON. The caller puts the run's hash in the path."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._next_save_time = time.monotonic() + _MIN_INTERVAL_SECONDS

    def is_due(self) -> bool:
        return time.monotonic() >= self._next_save_time

    def save(self, tensors: Mapping[str, Mapping[str, Tensor]], metadata: Mapping[str, Any]) -> None:
        start_time = time.monotonic()
        flat_tensors = {
            f"{group}/{name}": tensor.detach().cpu().contiguous()
            for group, members in tensors.items()
            for name, tensor in members.items()
        }
        with write_atomically(self.path) as temporary_path:
            try:
                save_file(flat_tensors, temporary_path, {"facts": json.dumps(metadata)})
            except SafetensorError as error:
                raise OSError(str(error)) from error
        now = time.monotonic()
        self._next_save_time = now + max(_MIN_INTERVAL_SECONDS, (now - start_time) / _MAX_TIME_FRACTION)

    def load(self) -> tuple[TensorGroups, dict[str, Any]] | None:
        if not self.path.exists():
            return None
        tensors: TensorGroups = {}
        try:
            with safe_open(self.path, "pt") as stored:
                for key in stored.keys():  # noqa: SIM118
                    group, _, name = key.partition("/")
                    # Copied, as Windows can't replace a file that is still mapped.
                    tensors.setdefault(group, {})[name] = stored.get_tensor(key).clone()
                return tensors, json.loads(stored.metadata()["facts"])
        except SafetensorError:
            log_info(f"{self.path} is damaged, so training starts again.")
            return None
