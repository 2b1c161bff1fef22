"""Hold each export under the given folder, and the figures in its expected.json, to PyTorch in float64."""

import json
import runpy
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import torch
from torch import Tensor


def examples(values: list[float], architecture: dict) -> Tensor:
    height, width, channels = (architecture["input"][axis] for axis in ("height", "width", "channels"))
    if architecture["tokens"]:
        return torch.tensor(values).view(-1, width)
    images = torch.tensor(values).float().view(-1, height, width, channels).movedim(3, 1).contiguous()
    return {"pixels": images / 255, "float_pixels": images, "features": images.flatten(1)}[architecture["form"]]


def gap(values: np.ndarray, exact: np.ndarray) -> float:
    return np.abs(values - exact).max() / np.abs(exact).max()


def differences(folder: Path) -> list[tuple[int, str]]:
    expected = json.loads((folder / "expected.json").read_text())
    described = (folder / "architecture.json").read_text()
    inputs, batch = (examples(expected[key], json.loads(described)) for key in ("inputs", "batch"))
    onnx.checker.check_model(folder / "model.onnx", full_check=True)
    network = runpy.run_path(str(folder / "model.py"))["GrownNetwork"]().eval()
    logits = expected["logits"] | {
        "onnxruntime": onnxruntime.InferenceSession(folder / "model.onnx").run(None, {"input": inputs.numpy()})[0],
        "model.py": network(inputs).detach(),
    }
    checks = [("logits", logits, network.double()(inputs).detach(), 1e-4)]
    # PyTorch draws masks of its own.
    if '"layer": "dropout"' not in described:
        outputs = network.train()(batch).flatten(0, -2)
        torch.nn.functional.cross_entropy(outputs, torch.tensor(expected["targets"])).backward()
        gradient = torch.cat([network.get_parameter(name).grad.flatten() for name in expected["tensors"]])
        checks.append(("gradients", expected["gradients"], gradient, 1e-3))
    gaps = [
        (f"{kind} of {name}", gap(np.asarray(values, float).ravel(), exact.numpy().ravel()), limit)
        for kind, results, exact, limit in checks
        for name, values in results.items()
    ]
    return [(int(folder.name), f"{what} are off by {size:.1e}") for what, size, limit in gaps if not size < limit]


onnxruntime.set_default_logger_severity(3)
folders = list(Path(sys.argv[1]).iterdir())
print(json.dumps([len(folders), [found for folder in folders for found in differences(folder)]]))
