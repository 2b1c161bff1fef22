"""Prints the peak megabytes that the benchmarks report for children of 0 and 100, from a parent that holds 300."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2] / "tools"))

from measure import execute

held = b"x" * (300 << 20)
for megabytes in (0, 100):
    printed, peak = execute([sys.executable, "-c", f"print(len(b'x' * ({megabytes} << 20)) >> 20)"], {})
    assert printed == f"{megabytes}\n", printed
    print(peak)
