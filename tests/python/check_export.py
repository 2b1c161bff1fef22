"""Check each exported folder under the given one against the logits in its expected.json."""

import json
import runpy
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import torch
from safetensors.torch import load_file

folders = sorted(Path(sys.argv[1]).iterdir())
for folder in folders:
    expected = json.loads((folder / "expected.json").read_text())
    architecture = json.loads((folder / "architecture.json").read_text())
    shape = [-1, *(architecture["input"][axis] for axis in ("height", "width", "channels"))]
    if architecture["tokens"]:
        inputs = np.array(expected["inputs"], np.int64).reshape(-1, shape[2])
    else:
        inputs = np.array(expected["inputs"], np.float32).reshape(shape).transpose(0, 3, 1, 2) / 255

    onnx.checker.check_model(folder / "model.onnx", full_check=True)
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    network = runpy.run_path(str(folder / "model.py"))["GrownNetwork"]().eval()
    for count in (1, len(inputs)):
        for logits in (
            session.run(["logits"], {"input": inputs[:count]})[0],
            network(torch.tensor(inputs[:count])).detach().numpy(),
        ):
            ours = np.array(expected["logits"]).reshape(-1, *logits.shape[1:])[:count]
            np.testing.assert_allclose(logits, ours, rtol=0, atol=1e-4, err_msg=folder.name)

    assert network.state_dict().keys() == load_file(folder / "model.safetensors").keys()
    network.train()(torch.tensor(inputs)).square().mean().backward()
    assert all(parameter.grad is not None for parameter in network.parameters()), folder.name
print(len(folders), "exports match")
