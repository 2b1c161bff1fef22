"""Running the engine and the PyTorch baseline, and printing results, for the other tools."""

import json
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from statistics import mean, median, stdev
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
SCENES = ROOT / "scenes/bench"
WORKLOADS = ("tiny", "rescue", "cifar")
# glibc otherwise returns freed tensors to the kernel, which slows PyTorch by up to a third.
ALLOCATOR = {"MALLOC_TRIM_THRESHOLD_": "4000000000", "MALLOC_MMAP_MAX_": "0"}
# A process inherits its parent's peak memory, so a small one starts the command, and prints the peak on a last line.
LAUNCHER = """
import resource, subprocess, sys
status = subprocess.call(sys.argv[1:])
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
sys.exit(status)
"""


@dataclass(frozen=True)
class Result:
    """One run of one workload."""

    speed: float
    accuracy: float
    megabytes: float
    details: dict[str, Any]


def execute(command: list[str], environment: dict[str, str]) -> tuple[str, float]:
    """Return what a command printed, and the peak megabytes of its largest process."""
    launch = [sys.executable, "-c", LAUNCHER, *command]
    done = subprocess.run(launch, stdout=subprocess.PIPE, text=True, env=os.environ | environment)
    if done.returncode != 0:
        sys.exit(f"this failed: {' '.join(command)}")
    *printed, peak = done.stdout.splitlines(keepends=True)
    return "".join(printed), int(peak) / (2**20 if sys.platform == "darwin" else 2**10)


def engine(binary: Path, workload: str, flags: list[str], scenes: Path = SCENES) -> Result:
    """Run a benchmark scene, or else a built-in one. The details are its summary, with its events under "events"."""
    with tempfile.TemporaryDirectory() as folder:
        file = scenes / f"{workload}.ron"
        scene = file if file.exists() else workload
        _, megabytes = execute([str(binary), f"--scene={scene}", f"--out={folder}", *flags], {})
        summary = json.loads(Path(folder, "summary.json").read_text())
        summary["events"] = [json.loads(line) for line in Path(folder, "events.jsonl").read_text().splitlines()]
        last_round = json.loads(Path(folder, "metrics.jsonl").read_text().splitlines()[-1])
        # Without the static episodes that a run plays for comparison, whose steps it does not count.
        seconds = sum(last_round["time"]["systems"].values())
        summary["last_round_speed"] = summary["env_steps"] / summary["rounds_done"] / seconds
    return Result(summary["env_steps_per_s"], summary["val_accuracy"], megabytes, summary)


def baseline(workload: str, data_dir: Path, device: str, *flags: str) -> Result:
    """Run the baseline on every core, or on one GPU. Its memory is that of one worker."""
    images = [str(ROOT / "tools/pytorch_baseline.py"), workload, f"--data-dir={data_dir}"]
    script = [str(ROOT / "tools/text_baseline.py")] if workload == "text" else images
    printed, megabytes = execute([sys.executable, *script, f"--device={device}", *flags], ALLOCATOR)
    figures = json.loads(printed.splitlines()[-1])
    return Result(figures["env_steps_per_s"], figures["mean_accuracy"], megabytes, figures)


def interval(values: list[float]) -> str:
    """Return the mean, with Student's 95% interval if there are two values."""
    from scipy.stats import t

    centre = mean(values)
    if len(values) < 2:
        return f"{centre:+.2f}"
    half = t.ppf(0.975, len(values) - 1) * stdev(values) / len(values) ** 0.5
    return f"{centre:+.2f} [{centre - half:+.2f}, {centre + half:+.2f}]"


def row(*cells: object) -> None:
    """Print a row of a Markdown table."""
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def header(*cells: str) -> None:
    """Start a Markdown table."""
    print()
    row(*cells)
    row(*["---"] * len(cells))


def with_range(ratios: list[float], digits: int) -> str:
    return f"{median(ratios):.{digits}f} ({min(ratios):.{digits}f} to {max(ratios):.{digits}f})"
