"""Pickle the binary CIFAR-10 batch in the given folder in each way that Python 3 does."""

import itertools
import pickle
import sys
from pathlib import Path

import numpy as np

folder = Path(sys.argv[1])
records = np.fromfile(folder / "batch.bin", np.uint8).reshape(-1, 3073)
labels, pixels = records[:, 0], records[:, 1:]
forms = [labels.tolist(), labels.copy(), labels.astype(np.int64), list(labels.astype(np.int64))]
(folder / "same").mkdir()
for protocol, key, form, order in itertools.product(range(1, 6), (str, str.encode), range(4), "CF"):
    batch = {key("batch_label"): key("one"), key("labels"): forms[form], key("data"): pixels.copy(order)}
    (folder / "same" / f"{protocol}-{key.__name__}-{form}-{order}").write_bytes(pickle.dumps(batch, protocol))
(folder / "colours-last").write_bytes(pickle.dumps({"labels": forms[0], "data": pixels.reshape(-1, 32, 32, 3)}))
