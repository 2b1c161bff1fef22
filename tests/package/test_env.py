import copy
import json
import os
import signal
import threading
import time
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from conftest import COMMAND, ENDLESS, PLANTED, SMALL, WITH_LIBTORCH, lines, run, schedule, sets
from gymnasium.utils.env_checker import check_env, data_equivalence
from gymnasium.vector import AutoresetMode

import esper_sim


def make(overrides=None, **settings):
    return gymnasium.make("EsperSim-v0", overrides=SMALL | (overrides or {}), **settings).unwrapped


def make_vec(count, overrides=None, **settings):
    return gymnasium.make_vec("EsperSim-v0", num_envs=count, overrides=SMALL | (overrides or {}), **settings)


def play(env, agent, seed=None):
    """Each step's observation, reward and info."""
    observation, info = env.reset(seed=seed)
    steps, has_ended = [(observation, 0.0, info)], False
    while not has_ended:
        observation, reward, terminated, truncated, info = env.step(agent(observation, info))
        steps.append((observation, reward, info))
        has_ended = terminated or truncated
    return tuple(steps)


@pytest.mark.parametrize("actions", ["discrete", "factored"])
@pytest.mark.filterwarnings("error")
def test_gymnasiums_checker_passes_without_a_warning(actions):
    check_env(make(actions=actions))


def test_a_schedule_gives_the_accuracies_and_rewards_of_the_command_line():
    flags = sets(SMALL | {"controller": f"Schedule({PLANTED})", "envs": 3, "rounds": 2})
    run(WITH_LIBTORCH, *flags, "--seed=5", "--out=run")
    epochs = [event for event in lines("run/events.jsonl") if event["kind"] == "epoch"]
    accuracies, rewards = (
        np.float32([event.get(key) or 0 for event in epochs]).reshape(2, 12, 3) for key in ("val_accuracy", "reward")
    )
    envs = make_vec(3)
    agent, (_, info) = schedule(envs.action_meanings), envs.reset(seed=5)
    played = [(info["accuracy"], np.zeros(3))]
    for _ in range(23):
        _, reward, _, _, info = envs.step([agent(None, {"action_mask": mask}) for mask in info["action_mask"]])
        played.append((info["accuracy"], reward))
    assert np.array_equal(np.reshape(played, (2, 12, 2, 3)), np.stack([accuracies, rewards], axis=2))
    last = lines("run/metrics.jsonl")[-1]
    host_parameters = json.loads(Path("run/summary.json").read_text())["host_parameters"]
    assert info["score"].mean() == pytest.approx(last["val_score"])
    assert info["added_parameters"].mean() == last["added_parameters"] > 0
    assert (info["parameters"] - info["added_parameters"] == host_parameters).all()

    alone = play(make(), agent, seed=5)
    assert [info["accuracy"] for _, _, info in alone] == accuracies[0, :, 0].tolist()
    assert alone[-1][2]["blueprints"].tolist() == [-1, envs.head_values["blueprint"].index("ConvLight"), -1]


def test_factored_actions_replay_the_engines_random_play_within_their_masks():
    overrides = {"epochs": 25, "max_parameters": 1_500}
    run(COMMAND, *sets(SMALL | overrides | {"controller": "Random", "envs": 4, "rounds": 1}), "--out=run")
    envs, events = make_vec(4, overrides, actions="factored"), lines("run/events.jsonl")
    heads, (_, info) = envs.head_values, envs.reset(seed=42)
    starts = np.cumsum([0, *map(len, heads.values())])
    for epoch in range(1, 25):
        chosen = [event for event in events if event["kind"] == "decision" and event["epoch"] == epoch]
        actions = np.zeros((4, 8), int)
        for env, action in enumerate(chosen):
            for index, (head, names) in enumerate(heads.items()):
                if head in action:
                    actions[env, index] = action[head] if head == "slot" else names.index(action[head])
                    assert info["action_mask"][env, starts[index] + actions[env, index]]
        *_, info = envs.step(actions)
        assert not info["illegal_action"].any()
    final = [event["val_accuracy"] for event in events if event["kind"] == "epoch"][-4:]
    assert np.array_equal(info["accuracy"], np.float32(final))
    _, info = envs.reset()
    open_ops, _, open_blueprints, *_ = np.split(info["action_mask"][0], starts[1:])
    assert open_ops.tolist() == [1, 1, 0, 0, 0, 0]
    assert [open_blueprints[heads["blueprint"].index(name)] for name in ("Noop", "Norm", "Lora")] == [0, 1, 0]


def test_the_mask_is_exact_and_an_illegal_action_waits():
    overrides = {"max_parameters": 1_500, "epochs": 25}
    envs, careful = make_vec(34, overrides), make_vec(34, overrides)
    assert envs.single_action_space.n == len(set(envs.action_meanings)) == 34
    stream, (_, info), _ = np.random.default_rng(0), envs.reset(seed=1), careful.reset(seed=1)
    taken = set()
    for _ in range(24):
        assert np.array_equal(envs.action_masks(), info["action_mask"])
        actions = stream.integers(34, size=34)
        are_legal = envs.action_masks()[np.arange(34), actions]
        observations, _, _, _, info = envs.step(actions)
        # The engine's own word on whether the last action succeeded.
        assert np.array_equal(observations[:, 24], are_legal)
        assert np.array_equal(info["illegal_action"], ~are_legal)
        assert np.array_equal(info["loss"], careful.step(actions * are_legal)[4]["loss"])
        assert info["parameters"].max() <= 1_500
        taken |= {envs.action_meanings[action].op for action in actions[are_legal]}
    assert taken >= {"Wait", "Germinate", "Prune", "Advance"}


def test_a_seed_repeats_its_episodes_on_any_threads_and_no_seed_does_not():
    env, other = make(threads=1), make(threads=2)
    agent = schedule(env.action_meanings)
    first, second = play(env, agent, seed=3), play(env, agent)
    assert not data_equivalence(first, second)
    other.reset(seed=3)
    assert data_equivalence(play(other, agent), second, exact=True)
    assert data_equivalence(play(copy.deepcopy(env), agent, seed=3), first, exact=True)
    assert data_equivalence(play(make({"seed": 3}), agent), first, exact=True)
    assert make().reset()[1]["loss"] != make().reset()[1]["loss"]


@pytest.mark.parametrize("mode", list(AutoresetMode))
@pytest.mark.parametrize("end", ["Terminal", "Truncated"])
def test_each_autoreset_mode_is_as_in_gymnasiums_own_vector(mode, end):
    overrides = {"epochs": 3, "ppo.episode_end": end}
    ours = make_vec(1, overrides, autoreset_mode=mode)
    theirs = make_vec(1, overrides, vectorization_mode="sync", vector_kwargs={"autoreset_mode": mode})
    assert isinstance(ours, esper_sim.EsperVectorEnv)
    assert ours.metadata["autoreset_mode"] == mode
    np.testing.assert_equal(ours.reset(seed=9), theirs.reset(seed=9))
    endings = []
    for _ in range(5):
        result, expected = ours.step(np.array([1])), theirs.step(np.array([1]))
        for info in (result[4], expected[4]):
            info["final_obs"] = list(info.get("final_obs", []))
        np.testing.assert_equal(result, expected)
        endings += [(bool(result[2][0]), bool(result[3][0]))] * int(result[2][0] or result[3][0])
        if mode == AutoresetMode.DISABLED and (result[2] | result[3]).any():
            with pytest.raises(RuntimeError, match="call reset"):
                ours.step(np.array([0]))
            np.testing.assert_equal(*(envs.reset(options={"reset_mask": np.array([True])}) for envs in (ours, theirs)))
    assert endings == 2 * [(end == "Terminal", end == "Truncated")]


def test_overrides_take_python_values_and_ron():
    env = make(
        {
            "host": {"Cnn": {"widths": np.array([2, 4]), "kernel": 3}},
            "slots": [{"name": "only é", "block": 1}],
            "blueprints": ["Norm", "Widen"],
            "data": {"classes": ["Bag", "Sneaker"], "augment": True},
            "max_seeds": None,
            "training.optimizer": "AdamW",
            "training.lr": np.float32(1e-3),
        }
    )
    assert env.action_meanings[:3] == [("Wait", None, None), *(("Germinate", "only é", b) for b in ("Norm", "Widen"))]
    observation, info = env.reset(seed=0)
    assert observation.shape == (61,)
    assert info["loss"] == pytest.approx(np.log(2), abs=0.2)


@pytest.mark.parametrize(
    ("settings", "flags"),
    [
        ({"scene": "quik"}, ["--scene=quik"]),
        ({"overrides": {"epoch": 3}}, ["--set=epoch=3"]),
        ({"overrides": {"epochs": 1}}, ["--set=epochs=1"]),
        ({"overrides": {"blueprints": ["Widn"]}}, ["--set=blueprints=[Widn]"]),
        ({"overrides": {"data.source": 'Npz("gone.npz")'}}, ['--set=data.source=Npz("gone.npz")']),
        ({"threads": 0}, ["--threads=0"]),
    ],
)
def test_a_wrong_setting_raises_the_command_lines_message(settings, flags):
    with pytest.raises(ValueError) as raised:
        esper_sim.EsperEnv(**settings)
    assert run(COMMAND, *flags, status=2).stderr == f"error: {raised.value}\n"


def test_misuse_is_an_error_that_loses_nothing():
    env, envs = make(), make_vec(2)
    for early in (lambda: env.step(0), env.action_masks):
        with pytest.raises(RuntimeError, match="call reset"):
            early()
    env.reset(seed=0)
    envs.reset(seed=0)
    for wrong, words in [
        (lambda: env.step(34), "outside the action space"),
        (lambda: env.step(-1), "outside the action space"),
        (lambda: env.step(1.0), "whole numbers"),
        (lambda: env.step(2**70), "whole numbers"),
        (lambda: env.step([1, 2]), "2 numbers"),
        (lambda: env.reset(seed=2**64), "seed is"),
        (lambda: envs.step([1]), "shape"),
        (lambda: envs.reset(seed=[1, 2]), "one whole number"),
        (lambda: envs.reset(options={"reset_mask": np.array([True, False])}), "lockstep"),
        (lambda: make(actions="flat"), "'factored'"),
        (lambda: make({"envs": 2}), "num_envs"),
        (lambda: make({"epochs": object()}), "cannot hold"),
        (lambda: make(scene="unseen"), "variety"),
        (lambda: make_vec(0), "envs is 0"),
        (lambda: make(threads="many"), "invalid value 'many'"),
    ]:
        with pytest.raises(ValueError, match=words):
            wrong()
    assert env.step(0)[4]["epoch"] == envs.step([0, 0])[4]["epoch"][0] == 2
    env.close()
    with pytest.raises(RuntimeError, match="closed"):
        env.reset()


def test_other_threads_run_during_an_endless_epoch_and_ctrl_c_ends_it():
    envs = make_vec(2, ENDLESS)

    def interrupt():
        # Each waking needs the GIL.
        for _ in range(30):
            time.sleep(0.01)
        os.kill(os.getpid(), signal.SIGINT)

    for _ in range(2):
        threading.Thread(target=interrupt).start()
        with pytest.raises(KeyboardInterrupt) as raised:
            envs.reset()
        assert not raised.value.args, "the engine stopped by itself"
        with pytest.raises(RuntimeError, match="call reset"):
            envs.step([0, 0])


def test_it_works_in_gymnasiums_subprocesses_and_refuses_to_hang_after_a_fork():
    envs, env = make_vec(2, vectorization_mode="async"), make()
    assert np.array_equal(envs.reset(seed=4)[0][1], env.reset(seed=5)[0])
    envs.close()
    if (child := os.fork()) == 0:
        try:
            env.step(0)
        except RuntimeError as error:
            os._exit(7 * ("forked" in str(error)))
        os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7


def test_the_engines_warnings_are_logged(caplog):
    make({"data": "(source: Demo, validation: 64)", "training": "(batch_size: 32, batches_per_epoch: 1)"})
    assert any(record.levelname == "WARNING" and "resets training.lr" in record.message for record in caplog.records)


def test_a_second_thread_on_one_environment_gets_a_clear_error():
    env, errors = make({"training.batches_per_epoch": 400}), []

    def play():
        try:
            while not errors:
                env.reset(seed=1)
        except RuntimeError as error:
            errors.append(str(error))

    threads = [threading.Thread(target=play) for _ in range(2)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert "another thread is using this environment" in errors[0]
    env.reset(seed=1)
    assert not env.step(0)[2]
