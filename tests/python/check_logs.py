"""Read a run's logs with pandas and TensorBoard, and check that they agree."""

import sys

import numpy as np
import pandas as pd
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

run = sys.argv[1]
metrics = pd.read_json(f"{run}/metrics.jsonl", lines=True)
events = pd.read_json(f"{run}/events.jsonl", lines=True)
assert list(metrics["round"]) == list(range(1, len(metrics) + 1))
last = events[(events.kind == "epoch") & (events.epoch == events.epoch.max())]
np.testing.assert_allclose(last.groupby("round").val_accuracy.mean(), metrics.val_accuracy, rtol=1e-5)

board = EventAccumulator(f"{run}/tensorboard").Reload()
speeds = [time["env_steps_per_s"] for time in metrics["time"]]
for tag, values in {
    "losses/approx_kl": metrics.approx_kl,
    "charts/val_score": metrics.val_score,
    "charts/SPS": speeds,
}.items():
    assert [scalar.step for scalar in board.Scalars(tag)] == list(metrics.env_steps)
    np.testing.assert_allclose([scalar.value for scalar in board.Scalars(tag)], values, rtol=1e-5, atol=1e-9)
print(len(metrics), "rounds match")
