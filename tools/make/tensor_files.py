"""Reading and shrinking the safetensors files that go into the tests' archives."""

import hashlib
import json
import struct
from pathlib import Path
from typing import Any

import numpy as np

# A stored tensor repeats this many values, so that it compresses.
PERIOD = 509


def read_tensors(path: Path) -> tuple[dict[str, Any], bytearray]:
    data = path.read_bytes()
    (length,) = struct.unpack("<Q", data[:8])
    return json.loads(data[8 : 8 + length]), bytearray(data[8 + length :])


def tensor_names(header: dict[str, Any]) -> list[str]:
    return sorted(name for name in header if name != "__metadata__")


def make_repetitive(path: Path) -> None:
    """Tile every tensor. The noise gives a young policy's flat heads opinions that a fault would change."""
    header, data = read_tensors(path)
    envelope = header["__metadata__"]["esper-sim"]
    checksum = hashlib.sha256(envelope[envelope.index('"header":') + 9 : -1].encode())
    for name in tensor_names(header):
        stored = memoryview(data)[slice(*header[name]["data_offsets"])]
        if header[name]["dtype"] == "F32":
            values = np.frombuffer(stored, np.float32)
            start = values[:PERIOD].copy()
            if not name.startswith("adam."):
                start += np.random.default_rng(list(name.encode())).normal(0, 0.03, len(start))
            values[:] = np.resize(start, len(values))
        checksum.update(f"{name}{header[name]['shape']}".encode() + stored.tobytes())
    head = path.read_bytes()[: -len(data)]
    path.write_bytes(head.replace(json.loads(envelope)["sha256"].encode(), checksum.hexdigest().encode()) + data)
