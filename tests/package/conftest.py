"""Tests of the installed package. `tools/test-package` builds it and sets what they need."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[2]
COMMAND = Path(sys.executable).with_name("esper-sim")
WITH_LIBTORCH = ROOT / "target/debug/esper-sim"
SMALL = {"epochs": 12, "data.validation": 64, "training.batches_per_epoch": 1}
ENDLESS = {"training.batches_per_epoch": 100_000, "host": "Cnn(widths: [64, 64, 64], kernel: 3)"}
PLANTED = '[(slot: "mid", blueprint: ConvLight)]'

# A script's background job starts with Ctrl-C ignored, and so would the programs that it runs.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(*command, status=0):
    """Runs a program that can see neither PyTorch nor the checkout."""
    environment = {"ESPER_NO_DOWNLOAD": "1", "CUDA_VISIBLE_DEVICES": "", "PATH": os.defpath}
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, env=environment, check=False)
    assert done.returncode == status, done.stdout + done.stderr
    return done


def sets(overrides):
    return [f"--set={key}={value}" for key, value in overrides.items()]


def lines(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def schedule(meanings):
    """The agent that does what `Schedule(PLANTED)` does."""
    wanted = [("Advance", "mid", None), ("Germinate", "mid", "ConvLight"), ("Fossilize", "mid", None)]
    return lambda _, info: next((i for i in map(meanings.index, wanted) if info["action_mask"][i]), 0)


def blobs(rows=240, seed=0):
    """Three classes that are easy to tell apart."""
    stream = np.random.default_rng(seed)
    classes = stream.integers(3, size=rows)
    return 6 * np.eye(3, 4)[classes] + stream.normal(size=(rows, 4)), classes
