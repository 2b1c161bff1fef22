"""The `esper-sim` command that the wheel brings, which is the build without libtorch."""

import json
import signal
import subprocess
import tarfile
from pathlib import Path

import pytest
from conftest import COMMAND, ENDLESS, ROOT, SMALL, WITH_LIBTORCH, lines, run, sets

FLAGS = sets(SMALL | {"envs": 3, "rounds": 2, "ppo.passes": 1})


@pytest.mark.parametrize(
    ("arguments", "files"),
    [
        ([], ["events.jsonl", "policy.safetensors"]),
        (["grow", "--policy=general"], ["events.jsonl", "model.onnx", "model.safetensors"]),
        (["compare", "--policy=general", "--episodes=2", "--search=1"], ["compare.json", "report.html"]),
    ],
)
def test_both_builds_give_the_same_bytes(arguments, files):
    for folder, program in {"without": COMMAND, "with": WITH_LIBTORCH}.items():
        run(program, *FLAGS, *arguments, "--out=run")
        Path("run").rename(folder)
    for name in files:
        assert Path("without", name).read_bytes() == Path("with", name).read_bytes(), name


def test_each_build_carries_on_the_others_run():
    run(WITH_LIBTORCH, *FLAGS, "--set=rounds=1", "--out=run")
    assert "resuming after round 1" in run(COMMAND, *FLAGS, "--out=run").stdout
    assert json.loads(Path("run/summary.json").read_text())["libtorch"] == "none"
    assert "resuming after round 2" in run(WITH_LIBTORCH, *FLAGS, "--set=rounds=3", "--out=run").stdout


def test_a_released_policy_is_played():
    with tarfile.open(ROOT / "tests/fixtures/pins-1.tar.gz") as packed:
        packed.extractall(filter="data")
    run(COMMAND, "grow", "--policy=before/half", "--out=grown")
    assert any(event["kind"] == "decision" for event in lines("grown/events.jsonl"))


def test_fit_predict_and_report_work():
    table = ROOT / "scenes/examples/orchard.csv"
    run(COMMAND, "fit", table, "--label=grade", "--minutes=0.04", "--out=run")
    answers = [run(program, "predict", "run", table, "--csv").stdout for program in (COMMAND, WITH_LIBTORCH)]
    assert answers[0] == answers[1]
    assert len(answers[0].splitlines()) == len(table.read_text().splitlines())
    run(COMMAND, "report", "run", "--out=page.html")
    assert "<svg" in Path("page.html").read_text()


@pytest.mark.parametrize(
    ("arguments", "what"),
    [
        (["--devices=cuda:0"], "--devices cuda:0"),
        (["--set=engine.kernels=Libtorch"], "engine.kernels=Libtorch"),
        (["fit", "demo", "--set=engine.kernels=Libtorch"], "engine.kernels=Libtorch"),
        (["sweep", "--slurm", "--gpus=1"], "a task on a GPU"),
    ],
)
def test_what_needs_libtorch_says_so_and_how_to_get_it(arguments, what):
    said = run(COMMAND, *arguments, "--out=run", status=2).stderr
    assert f"{what} needs libtorch" in said
    assert "cargo install" in said
    assert not list(Path().iterdir())


def test_the_version_and_the_doctor_say_which_build_this_is():
    assert "built without libtorch" in run(COMMAND, "--version").stdout
    report = run(COMMAND, "doctor").stdout
    assert "built without libtorch" in report
    assert "ok      cpu: a resume" in report


def test_a_slurm_task_starts_this_command():
    script = run(COMMAND, "sweep", *FLAGS, "--slurm", "--dry-run", "--out=sweep").stdout
    run("env", "SLURM_ARRAY_TASK_ID=0", "bash", "-c", script)
    assert json.loads(Path("sweep/seed=42/summary.json").read_text())["status"] == "finished"


def test_ctrl_c_ends_it_with_no_traceback():
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([COMMAND, *sets(ENDLESS | {"envs": 2}), "--out=run"], **pipes) as process:
        assert any(line.startswith("cpu:") for line in process.stdout)
        process.send_signal(signal.SIGINT)
        assert (process.communicate()[1], process.returncode) == ("interrupted\n", 130)
