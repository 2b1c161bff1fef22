import json
import threading
from pathlib import Path

import pytest
from conftest import COMMAND, PLANTED, SMALL, WITH_LIBTORCH, run, schedule, sets

import esper_sim

FEW = {"overrides": SMALL, "episodes": 3, "skip": ["schedule", "search", "random", "heuristic"]}


def test_an_agent_meets_the_episodes_and_the_controls_of_the_command_line():
    flags = [*sets(SMALL | {"controller": f"Schedule({PLANTED})"}), "--episodes=3", "--search=2", "--seed=6"]
    run(WITH_LIBTORCH, "compare", *flags, "--out=theirs")
    theirs = {entry["name"]: entry for entry in json.loads(Path("theirs/compare.json").read_text())["controllers"]}
    act, calls = schedule(esper_sim.EsperEnv(overrides=SMALL).action_meanings), []

    def agent(observation, info):
        calls.append((threading.current_thread(), info["epoch"], observation.shape))
        return act(observation, info)

    ours = esper_sim.compare(agent, overrides=SMALL, episodes=3, search=2, seed=6, name="<b>mine", out="ours")
    assert calls == 3 * [(threading.current_thread(), epoch, (121,)) for epoch in range(1, 12)]
    assert ours["agent"]["episodes"] == theirs["scene"]["episodes"]
    for control in ("static", "random", "heuristic", "schedule", "widened", "search"):
        assert ours[control]["episodes"] == theirs[control]["episodes"], control
    assert ours["scratch"]["added_parameters"] == ours["agent"]["added_parameters"]
    assert ours.verdict[0].startswith("Verdict on agent (<b>mine): growth")
    assert ours.verdict[0] in str(ours)
    assert "| Score over " in str(ours)
    run(COMMAND, "report", "ours", "--out=again.html")
    assert "agent (&lt;b&gt;mine)" in Path("again.html").read_text()


def test_a_policy_of_ours_plays_beside_it():
    comparison = esper_sim.compare(lambda *_: 0, policies="general", **FEW)
    names = [entry["name"] for entry in comparison.controllers]
    assert names == ["static", "agent", "scratch", "learned", "scratch", "widened", "widened", "matched", "matched"]
    assert comparison["agent"]["episodes"] == comparison["static"]["episodes"]
    assert "grew nothing" in comparison.verdict[0]
    assert comparison.verdict[1].startswith("Verdict on learned (general)")
    assert not list(Path().iterdir())


def test_what_an_agent_raises_is_passed_on_and_the_next_agent_gets_none_of_its_results():
    act, calls = schedule(esper_sim.EsperEnv(overrides=SMALL).action_meanings), iter(range(30))
    with pytest.raises(StopIteration):
        esper_sim.compare(lambda *seen: [act(*seen), next(calls)][0], name="same", out="run", **FEW)
    comparison = esper_sim.compare(lambda *_: 0, name="same", out="run", **FEW)
    assert comparison["agent"]["episodes"] == comparison["static"]["episodes"]


@pytest.mark.parametrize(
    ("agent", "settings", "words"),
    [
        (lambda *_: 99, {}, "outside the action space"),
        (lambda *_: None, {}, "whole numbers"),
        (lambda *_: 0, {"actions": "factored"}, "1 numbers"),
        (lambda *_: 0, {"episodes": 1}, "1 is not in 2..=100000"),
        (lambda *_: 0, {"skip": "static"}, "possible values: random"),
        (lambda *_: 0, {"scene": "unseen"}, "variety"),
        ("general", {}, "must be a function"),
    ],
)
def test_a_wrong_agent_or_setting_is_named(agent, settings, words):
    with pytest.raises(ValueError, match=words):
        esper_sim.compare(agent, **FEW | settings)
