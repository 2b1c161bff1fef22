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
    inputs = np.array([np.array(Image.open(answer["file"]))[None] for answer in answers]) / 255
elif data.suffix == ".npz":
    inputs = np.load(data)["x_test"].transpose(0, 3, 1, 2) / 255
else:
    table = pd.read_csv(data)
    for column in metadata["columns"]:
        if column["categories"]:
            table[column["name"]] = table[column["name"]].map(column["categories"].index, na_action="ignore")
    inputs = table[[column["name"] for column in metadata["columns"]]].to_numpy()

(logits,) = session.run(None, {"input": inputs.astype(np.float32)})
shares = np.exp(logits - logits.max(1, keepdims=True))
found = [[answer["probabilities"][name] for name in metadata["classes"]] for answer in answers]
np.testing.assert_allclose(found, shares / shares.sum(1, keepdims=True), atol=1e-4)
assert all(answer["probabilities"][answer["class"]] == max(answer["probabilities"].values()) for answer in answers)
