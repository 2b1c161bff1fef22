import inspect
import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from conftest import ROOT, run

import esper_sim

BUILT = Path(os.environ["ESPER_PACKAGE_DIR"])
FIRST_USE = """
import importlib.util, gymnasium, numpy, esper_sim
assert not importlib.util.find_spec("torch") and not importlib.util.find_spec("pandas")
envs = gymnasium.make_vec("EsperSim-v0", num_envs=4, scene="quick")
envs.reset(seed=0)
assert envs.step([1, 2, 3, 4])[4]["added_parameters"].all()
rows = numpy.random.default_rng(0).normal(size=(300, 2))
model = esper_sim.fit(rows, rows[:, 0] > 0, minutes=0.04)
assert (model.predict(rows) == (rows[:, 0] > 0)).mean() > 0.9
assert "torch" not in open("/proc/self/maps").read()
"""


def test_it_is_one_small_abi3_wheel_with_its_types_and_licences():
    [wheel] = BUILT.glob("*.whl")
    assert "-cp310-abi3-" in wheel.name
    assert wheel.stat().st_size < 30e6
    names = zipfile.ZipFile(wheel).namelist()
    assert {"esper_sim/py.typed", "_esper_sim/native.pyi"} < set(names)
    assert sum(name.endswith("LICENSE") for name in names) == 2


@pytest.mark.parametrize("source", ["from-git", "from-wheel"])
def test_a_fresh_environment_fits_and_plays(source):
    run(BUILT / source / "bin/python", "-c", FIRST_USE)
    assert run(BUILT / source / "bin/esper-sim", "--version").stdout.startswith(f"esper-sim {esper_sim.__version__}")


def test_the_stubs_match_the_extension():
    subprocess.run([sys.executable, "-m", "mypy.stubtest", "_esper_sim.native"], check=True)


def test_everything_public_has_a_docstring():
    for item in (getattr(esper_sim, name) for name in esper_sim.__all__):
        methods = [own for name, own in vars(item).items() if inspect.isfunction(own) and not name.startswith("_")]
        assert all(map(inspect.getdoc, [item, *methods])), item


def test_the_manuals_examples_run(monkeypatch):
    fit, compare = esper_sim.fit, esper_sim.compare
    monkeypatch.setattr(esper_sim, "fit", lambda *given, **named: fit(*given, **named | {"minutes": 0.04}))
    few = {"episodes": 2, "skip": ["schedule", "search"]}
    monkeypatch.setattr(esper_sim, "compare", lambda *given, **named: compare(*given, **named | few))
    Path("scenes").symlink_to(ROOT / "scenes")
    examples = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)
    assert len(examples) >= 4
    exec("\n".join(examples), {})
