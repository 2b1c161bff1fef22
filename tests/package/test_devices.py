"""Budgets, and the way from a fit to a microcontroller."""

import json
import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from conftest import COMMAND, ROOT, run
from sklearn.datasets import load_breast_cancer, load_digits

import esper_sim

count = runpy.run_path(ROOT / "tools/onnx_count.py")["count"]


def stated(summary):
    return {figure: summary[figure] for figure in ("multiply_adds", "activations")}


def test_the_manuals_commands_give_the_same_answers_on_a_cortex_m4():
    Path("examples").symlink_to(ROOT / "examples")
    script = "".join(re.findall(r"```sh\n(.*?)```", (ROOT / "docs/devices.md").read_text(), re.DOTALL))
    clients = Path(onnx.__file__).parents[1]
    path = os.pathsep.join([str(Path(sys.executable).parent), str(clients / "bin"), os.environ["PATH"]])
    subprocess.run(["bash", "-euc", script], check=True, env=os.environ | {"PATH": path}, timeout=280)

    classes = np.array(json.loads(Path("digits-model/architecture.json").read_text())["classes"], int)
    assert (classes[np.loadtxt("answers.txt", int)] == load_digits().target[:100]).mean() > 0.8
    summary = json.loads(Path("runs/digits/summary.json").read_text())
    assert stated(summary) == count(Path("digits-model/model.onnx"))
    assert summary["multiply_adds"] <= 40_000
    assert summary["activations"] <= 1_500
    graph = onnx.load("digits-model/model.onnx").graph
    assert [axis.dim_value for axis in graph.input[0].type.tensor_type.shape.dim] == [1, 1, 8, 8]
    assert "BatchNormalization" not in {node.op_type for node in graph.node}
    assert "QLinearConv" in {node.op_type for node in onnx.load("int8.onnx").graph.node}
    answers = [run(COMMAND, "predict", folder, "digits.npz").stdout for folder in ("runs/digits", "digits-model")]
    assert answers[0] == answers[1]


def test_a_tables_activations_count_its_encoding_and_keep_to_their_cap():
    rows, labels = load_breast_cancer(return_X_y=True)

    def fit(cap):
        return esper_sim.fit(rows, labels, minutes=0.04, max_activations=cap, verbose=False)

    with pytest.raises(ValueError, match="max_activations is 90, and turning a row into features takes") as refusal:
        fit(90)
    least = int(re.search(r"takes (\d+)", str(refusal.value))[1])
    free, capped = fit(None), fit(least)
    for model in (free, capped):
        assert stated(model.summary) == count(model.folder / "model.onnx")
    assert least == capped.summary["activations"] < free.summary["activations"]
