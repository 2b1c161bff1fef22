"""Check what `predict --json` said of some data against onnxruntime on the run's export."""

import json
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
from PIL import Image

run, data, printed = map(Path, sys.argv[1:])
answers = json.loads(printed.read_text())
session = onnxruntime.InferenceSession(run / "model.onnx")
metadata = {key: json.loads(value) for key, value in session.get_modelmeta().custom_metadata_map.items()}

if data.is_dir():
    assert len(answers) == len(list(data.rglob("*.png")))
    inputs = np.array([np.atleast_3d(Image.open(answer["file"])) for answer in answers]).transpose(0, 3, 1, 2) / 255
elif data.suffix == ".npz" and "features" in metadata:
    inputs = np.load(data)["x_test"]
elif data.suffix == ".npz":
    inputs = np.load(data)["x_test"].transpose(0, 3, 1, 2) / 255
else:
    table = pd.read_csv(data)
    for column in metadata["columns"]:
        name = column["name"]
        if column["categories"]:
            table[name] = table[name].astype(object).map(str, "ignore").map(column["categories"].index, "ignore")
        elif column["type"] == "time":
            table[name] = (pd.to_datetime(table[name]) - pd.Timestamp(0)) / pd.Timedelta(days=1)
    inputs = table[[column["name"] for column in metadata["columns"]]].to_numpy(float)

is_double = session.get_inputs()[0].type == "tensor(double)"
(logits,) = session.run(None, {"input": inputs.astype(np.float64 if is_double else np.float32)})
shares = np.exp(logits - logits.max(1, keepdims=True))
found = [[answer["probabilities"][name] for name in metadata["classes"]] for answer in answers]
np.testing.assert_allclose(found, shares / shares.sum(1, keepdims=True), atol=1e-4)
assert all(answer["probabilities"][answer["class"]] == max(answer["probabilities"].values()) for answer in answers)
