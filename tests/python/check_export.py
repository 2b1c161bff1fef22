"""Check each exported folder under the given one against the logits in its expected.json."""

import json
import logging
import runpy
import sys
from pathlib import Path

import cv2
import numpy as np
import onnx
import onnxruntime
import torch
from onnxruntime.quantization import CalibrationDataReader, quantize_static
from safetensors.torch import load_file


class Calibration(CalibrationDataReader):
    def __init__(self, inputs: np.ndarray) -> None:
        self.batches = iter([{"input": inputs}])

    def get_next(self) -> dict | None:
        return next(self.batches, None)


def run_onnx(model: Path, inputs: np.ndarray) -> np.ndarray:
    return onnxruntime.InferenceSession(model).run(["logits"], {"input": inputs})[0]


def run_opencv(model: Path, inputs: np.ndarray) -> np.ndarray:
    network = cv2.dnn.readNetFromONNX(str(model))
    network.setInput(np.ascontiguousarray(inputs))
    return network.forward()


def check(folder: Path) -> None:
    expected = json.loads((folder / "expected.json").read_text())
    architecture = json.loads((folder / "architecture.json").read_text())
    height, width, channels = (architecture["input"][axis] for axis in ("height", "width", "channels"))
    stored = np.array(expected["inputs"], np.uint8)
    if architecture["tokens"]:
        stored = stored.reshape(-1, width)
        inputs = stored.astype(np.int64)
    else:
        stored = stored.reshape(-1, height, width, channels).transpose(0, 3, 1, 2)
        inputs = stored.astype(np.float32) / 255

    model = folder / "model.onnx"
    onnx.checker.check_model(model, full_check=True)
    network = runpy.run_path(str(folder / "model.py"))["GrownNetwork"]().eval()
    for count in (1, len(inputs)):
        results = {
            "onnxruntime": run_onnx(model, inputs[:count]),
            "PyTorch": network(torch.tensor(inputs[:count])).detach().numpy(),
            "PyTorch on bytes": network(torch.tensor(stored[:count])).detach().numpy(),
        }
        if not architecture["tokens"]:
            results["OpenCV"] = run_opencv(model, inputs[:count])
            results["PyTorch on float64"] = network(torch.tensor(inputs[:count]).double()).detach().numpy()
        for name, logits in results.items():
            ours = np.array(expected["logits"]).reshape(-1, *logits.shape[1:])[:count]
            np.testing.assert_allclose(logits, ours, rtol=0, atol=1e-4, err_msg=f"{folder.name}, {name}")

    # Without the reduced range, onnxruntime's sums overflow on a CPU that lacks VNNI.
    quantize_static(model, folder / "int8.onnx", Calibration(inputs), reduce_range=True)
    error = np.sqrt(np.mean((run_onnx(folder / "int8.onnx", inputs) - ours) ** 2)) / ours.std()
    assert error < 0.25, f"{folder.name}: int8 logits are off by {error} of their deviation"

    assert network.state_dict().keys() == load_file(folder / "model.safetensors").keys()
    network.train()(torch.tensor(inputs)).square().mean().backward()
    assert all(parameter.grad is not None for parameter in network.parameters()), folder.name


logging.disable(logging.WARNING)
folders = sorted(Path(sys.argv[1]).iterdir())
for folder in folders:
    check(folder)
print(len(folders), "exports match")
