"""Run the export in the given folder on the given table's raw rows, and print its accuracy."""

import csv
import runpy
import sys
from pathlib import Path

import numpy as np
import onnxruntime

folder, table = map(Path, sys.argv[1:3])
rows = list(csv.DictReader(table.read_text().splitlines()))
network = runpy.run_path(str(folder / "model.py"))["GrownNetwork"]().eval()
cells = network.encode([*rows, rows[0] | {"variety": "a new one"}, rows[0] | {"variety": None}])
assert cells.isnan().any() and cells[-2, 0] == -1
(logits,) = onnxruntime.InferenceSession(folder / "model.onnx").run(None, {"input": cells.numpy()})
assert np.isfinite(logits).all()
np.testing.assert_allclose(network(cells).detach(), logits, atol=1e-4)
guesses = logits[: len(rows)].argmax(1)
print(100 * np.mean([network.classes[guess] == row["grade"] for guess, row in zip(guesses, rows, strict=True)]))
