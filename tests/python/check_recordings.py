"""Read a run's recordings, and check them against its events."""

import json
import sys
from pathlib import Path

from safetensors.numpy import load_file

OPS = ["Wait", "Germinate", "SetAlphaTarget", "Prune", "Fossilize", "Advance"]

run = Path(sys.argv[1])
rounds = [load_file(path) for path in sorted((run / "recordings").iterdir())]
steps = 0
for event in map(json.loads, (run / "events.jsonl").read_text().splitlines()):
    if event["kind"] not in ("decision", "epoch"):
        continue
    tensors, env, step = rounds[event["round"] - 1], event["env"], event["epoch"] - 1
    if event["kind"] == "decision":
        op, slot = tensors["actions"][env, step, :2]
        assert (OPS[op], slot) == (event["op"], event.get("slot", 0))
        assert tensors["masks.op"][env, step, op]
        assert tensors["masks.slot"][env, step, slot] == (op > 0)
        assert op == 0 or (tensors["blueprints"][env, step, slot] == -1) == (op == 1)
        steps += 1
    elif step > 0:
        assert abs(tensors["rewards"][env, step - 1] - event["reward"]) < 1e-6
    else:
        assert abs(100 * tensors["observations"][env, step, 3] - event["val_accuracy"]) < 1e-4
print(steps, "steps match")
