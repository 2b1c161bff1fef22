import sys

import numpy as np
import pytest
from conftest import ROOT, SMALL
from sb3_contrib import MaskablePPO, RecurrentPPO
from stable_baselines3.common.env_checker import check_env
from stable_baselines3.common.vec_env import DummyVecEnv

import esper_sim
from esper_sim.sb3 import EsperVecEnv

FEW = {"overrides": SMALL, "episodes": 2, "skip": "random,heuristic,schedule,scratch,widened,matched,search"}


@pytest.mark.parametrize("actions", ["discrete", "factored"])
@pytest.mark.filterwarnings("error")
def test_its_checker_passes_without_a_warning(actions):
    check_env(esper_sim.EsperEnv(overrides=SMALL, actions=actions))


@pytest.mark.parametrize("end", ["Terminal", "Truncated"])
def test_the_adapter_does_what_its_own_vec_env_does(end):
    overrides = SMALL | {"epochs": 3, "ppo.episode_end": end}
    both = [EsperVecEnv(1, overrides=overrides), DummyVecEnv([lambda: esper_sim.EsperEnv(overrides=overrides)])]
    for envs in both:
        envs.seed(3)
    np.testing.assert_equal(*(envs.reset() for envs in both))
    for _ in range(5):
        np.testing.assert_equal(*(envs.step(np.array([2])) for envs in both))
        np.testing.assert_equal(*(envs.env_method("action_masks") for envs in both))
        np.testing.assert_equal(*(envs.reset_infos for envs in both))


@pytest.mark.parametrize("actions", ["discrete", "factored"])
def test_maskable_ppo_trains_within_the_masks_and_is_compared(actions):
    illegal = []

    def watch(variables, _):
        illegal.extend(info["illegal_action"] for info in variables["infos"])
        return True

    model = MaskablePPO("MlpPolicy", EsperVecEnv(4, overrides=SMALL, actions=actions), n_steps=16, seed=0)
    model.learn(64, callback=watch)
    assert len(illegal) == 64
    assert actions == "factored" or not any(illegal)
    comparison = esper_sim.compare(model, actions=actions, **FEW)
    assert [entry["detail"] for entry in comparison.controllers] == [None, "MaskablePPO"]


def test_a_recurrent_model_keeps_its_state_within_each_episode():
    model, states = RecurrentPPO("MlpLstmPolicy", EsperVecEnv(2, overrides=SMALL), seed=0), []

    class Spy:
        def predict(self, observation, state, deterministic):
            states.append(state is not None)
            return model.predict(observation, state, deterministic=deterministic)

    esper_sim.compare(Spy(), **FEW)
    assert states == 2 * ([False] + 10 * [True])


def test_the_example_is_short_and_runs(monkeypatch, capsys):
    source = (ROOT / "examples/maskable_ppo.py").read_text()
    assert len(source.splitlines()) < 40
    compare = esper_sim.compare
    monkeypatch.setattr(esper_sim, "compare", lambda *given, **named: compare(*given, **named, **FEW))
    monkeypatch.setattr(sys, "argv", ["maskable_ppo.py", "0", "1"])
    exec(source, {})
    assert "Verdict on agent (MaskablePPO)" in capsys.readouterr().out
