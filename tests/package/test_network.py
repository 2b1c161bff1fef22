import importlib.util
import runpy
import sys

import gymnasium
import numpy as np
import pytest
import torch
from conftest import ROOT, SMALL

import esper_sim

SCENE = {"scene": "reshape", "overrides": SMALL | {"auto_advance": True, "training.batch_size": 20}}


def sown(blueprint, **overrides):
    env = esper_sim.EsperEnv(SCENE["scene"], SCENE["overrides"] | overrides)
    env.reset(seed=0)
    env.step(env.action_meanings.index(("Germinate", "mid", blueprint)))
    return env


def in_pytorch(network, folder):
    network.export(folder)
    spec = importlib.util.spec_from_file_location("exported", f"{folder}/model.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.GrownNetwork(folder)


def test_weights_activations_and_gradients_are_pytorchs_on_the_export():
    env = gymnasium.make("EsperSim-v0", **SCENE)
    env.reset(seed=0)
    network = env.unwrapped.network()
    assert [layer.kind for layer in network.layers[:3]] == ["input", "conv", "batch_norm"]
    assert network.layers[1].tensors == ["block0.conv.weight"]
    assert network.activations("mid").shape == (20, *network.layers[network.slots["mid"].layer].shape)

    model = in_pytorch(network, "export")
    inputs = torch.tensor(network.activations(0)) * model.plan["deviation"][0] + model.plan["mean"][0]
    np.testing.assert_allclose(model.eval()(inputs).detach(), network.activations(-1)[:, :, 0, 0], atol=1e-4)
    torch.nn.functional.cross_entropy(model.train()(inputs), torch.tensor(network.labels)).backward()
    theirs = {name.removeprefix("host."): tensor for name, tensor in model.named_parameters()}
    assert theirs.keys() == network.weights.keys()
    for name, gradient in network.gradients.items():
        np.testing.assert_array_equal(theirs[name].detach(), network.weights[name])
        np.testing.assert_allclose(theirs[name].grad, gradient, atol=1e-4)


def test_the_labels_of_a_text_are_each_positions_next_byte():
    text = {"data": f'(source: Text("{ROOT}/LICENSE"), validation: 21)', "host": "Transformer(dim: 8, context: 8)"}
    env = esper_sim.EsperEnv("reshape", text | {"training.batch_size": 20})
    env.reset(seed=0)
    network = env.network()
    assert (network.labels.shape, network.activations(-1).shape) == ((20, 8), (20, 256, 1, 8))
    np.testing.assert_array_equal(network.labels[:, :-1], network.activations(0)[:, 0, 0, 1:])


def test_an_agent_gives_new_channels_their_weights():
    env = sown("Widen", **{"training.lr": 1e-9})
    network = env.network()
    slot = network.slots["mid"]
    filters = network.weights[slot.writers[0]]
    filters[slot.seed_channels] = -filters[: len(slot.seed_channels)]
    network.set_weights({slot.writers[0]: filters})
    env.step(0)
    np.testing.assert_allclose(env.network().weights[slot.writers[0]], filters, atol=1e-6)
    with pytest.raises(RuntimeError, match="before the last step"):
        network.set_weights({})


def test_each_host_of_a_vector_has_its_own():
    envs = gymnasium.make_vec("EsperSim-v0", num_envs=2, **SCENE)
    with pytest.raises(RuntimeError, match="call reset first"):
        envs.network(0)
    envs.reset(seed=0)
    envs.step([envs.action_meanings.index(("Germinate", "late", "Narrow"))] * 2)
    envs.network(1).choose_channels("late", np.array([5, 0]))
    envs.step([0, 0])
    first, second = (envs.network(index).slots["late"].seed_channels for index in range(2))
    assert (len(first), second) == (3, [0, 5])
    with pytest.raises(IndexError):
        envs.network(2)


@pytest.mark.parametrize(
    ("choice", "words"),
    [
        (lambda network: network.set_weights({"nothing": 0}), "no tensor 'nothing'"),
        (lambda network: network.set_weights({"block0.conv.weight": [1]}), "has the shape"),
        (lambda network: network.set_weights({"block0.norm.bias": [9, 9, 9]}), "block0.norm.bias differs"),
        (lambda network: network.choose_channels("mid", [0.5]), "indices"),
        (lambda network: network.choose_channels("mid", [-1]), "indices"),
        (lambda network: network.choose_channels("early", [0]), "no seed that narrows"),
        (lambda network: network.activations("middle"), "the slots are early, mid, late"),
    ],
)
def test_a_wrong_choice_is_named(choice, words):
    with pytest.raises(ValueError, match=words):
        choice(sown("Narrow").network())


def test_an_agent_in_a_comparison_may_compute_on_the_only_thread():
    norms = []

    def agent(_observation, _info, network):
        norms.append(np.abs(network.gradients["block0.conv.weight"]).sum() + network.activations(1).std())
        return 0

    skip = ["schedule", "search", "random", "heuristic"]
    comparison = esper_sim.compare(agent, overrides=SMALL, episodes=2, skip=skip, threads=1)
    assert len(set(norms)) == 22
    assert comparison["agent"]["episodes"] == comparison["static"]["episodes"]


def test_the_example_judges_its_criterion(monkeypatch, capsys):
    example = ROOT / "examples/geometric_median.py"
    monkeypatch.setattr(sys, "argv", [example, "2"])
    runpy.run_path(example)
    rows = [line.split("|")[2:] for line in capsys.readouterr().out.splitlines() if line.startswith("| agent (")]
    assert len(example.read_text().splitlines()) < 60
    assert rows[0] != rows[len(rows) // 2]
