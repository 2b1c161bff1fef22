"""Trains sb3-contrib's MaskablePPO on `quick`, and judges it beside our controls."""

import sys

import torch
from sb3_contrib import MaskablePPO
from stable_baselines3.common.vec_env import VecMonitor

import esper_sim
from esper_sim.sb3 import EsperVecEnv

seed = int(sys.argv[1]) if len(sys.argv) > 1 else 0
rounds = int(sys.argv[2]) if len(sys.argv) > 2 else 100
hosts, decisions = 16, 24

torch.set_num_threads(1)  # Its idle threads would spin on the engine's cores.
model = MaskablePPO(
    "MlpPolicy",
    VecMonitor(EsperVecEnv(hosts, scene="quick")),
    n_steps=decisions,
    batch_size=96,
    learning_rate=1e-3,
    gamma=0.995,  # The scene's ppo.gamma, which its rewards are shaped for.
    ent_coef=0.01,
    seed=seed,
    device="cpu",
    verbose=1,
)
model.learn(rounds * hosts * decisions, log_interval=20)
print(esper_sim.compare(model, scene="quick"))
