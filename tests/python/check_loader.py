"""Check what `predict --json` said of a table against the run's model.py, given the table's cells as text."""

import csv
import json
import runpy
import sys
from pathlib import Path

import numpy as np

run, table, printed = map(Path, sys.argv[1:])
network = runpy.run_path(str(run / "model.py"))["GrownNetwork"]().eval()
rows = list(csv.DictReader(table.read_text().splitlines()))
found = [[answer["probabilities"][name] for name in network.classes] for answer in json.loads(printed.read_text())]
np.testing.assert_allclose(network(network.encode(rows)).softmax(1).detach(), found, atol=1e-4)
