"""Check that the model.py in each given folder computes what its model.onnx does."""

import runpy
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import torch

torch.manual_seed(0)
for folder in map(Path, sys.argv[1:]):
    network = runpy.run_path(str(folder / "model.py"))["GrownNetwork"]().eval()
    height, width, channels = (network.plan["input"][axis] for axis in ("height", "width", "channels"))
    inputs = torch.randint(256, (3, width)) if network.plan["tokens"] else torch.rand(3, channels, height, width)
    [logits] = onnxruntime.InferenceSession(folder / "model.onnx").run(None, {"input": inputs.numpy()})
    np.testing.assert_allclose(network(inputs).detach(), logits, atol=1e-4)
