"""What the benchmarks share: timing a whole process, and keeping results as they come."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

OCTLEARN = [sys.executable, "-m", "octlearn"]
RESULTS = Path(__file__).parent / "results"
# Measured in the page: from the key's event to the end of the action, when the new scan has been decoded.
KEY_TIMER = """() => {
    window.durations = [];
    addEventListener("keydown", (event) => (window.pressedAt = event.timeStamp), true);
    new MutationObserver(() => document.body.ariaBusy === "false" && durations.push(performance.now() - pressedAt))
        .observe(document.body, { attributeFilter: ["aria-busy"] });
}"""


class Measurement(NamedTuple):
    output: str
    seconds: float
    gigabytes: float


def measure_command(*command: object, cache: Path | None = None) -> Measurement:
    """Run a command to its end. Its peak memory comes from `wait4`, so this needs Linux or macOS."""
    environment = os.environ | ({"OCTLEARN_CACHE": str(cache)} if cache else {})
    started = time.perf_counter()
    with subprocess.Popen([str(part) for part in command], stdout=subprocess.PIPE, text=True, env=environment) as child:
        output = child.stdout.read() if child.stdout else ""
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"Failed: {' '.join(map(str, command))}")
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Measurement(output, round(time.perf_counter() - started, 1), round(peak / 1e9, 2))


def record_result(name: str, **result: Any) -> None:
    """Print a result, and add it to results/NAME.jsonl."""
    RESULTS.mkdir(exist_ok=True)
    with (RESULTS / f"{name}.jsonl").open("a") as stream:
        print(json.dumps(result), file=stream)
    print(json.dumps(result), flush=True)
