"""The engine as a Stable-Baselines3 `VecEnv`. It needs `stable-baselines3`."""

from typing import Any

import gymnasium
import numpy as np
from numpy.typing import NDArray
from stable_baselines3.common.vec_env.base_vec_env import VecEnv, VecEnvIndices

from esper_sim._env import ActionMeaning, Actions, Hosts, Info, Observation, checked_seed, info_of
from esper_sim._flags import Overrides, StrPath

__all__ = ["EsperVecEnv"]


class EsperVecEnv(VecEnv):
    """`num_envs` hosts in one engine, with the masks that sb3-contrib's `MaskablePPO` asks for.

    The other arguments and attributes are `esper_sim.EsperEnv`'s. The hosts share one seed, the first that they are
    given, and one set of attributes.
    """

    render_mode = None

    def __init__(
        self,
        num_envs: int,
        scene: StrPath = "quick",
        overrides: Overrides | None = None,
        actions: Actions = "discrete",
        threads: int | None = None,
    ) -> None:
        self._hosts = hosts = Hosts(num_envs, scene, overrides, actions, threads, None)
        self.action_meanings: list[ActionMeaning] = hosts.action_meanings
        self.head_values: dict[str, list[str]] = hosts.head_values
        super().__init__(num_envs, hosts.observation_space, hosts.action_space)

    def reset(self) -> Observation:
        observations, infos = self._hosts.reset(checked_seed(self._seeds[0]))
        self.reset_infos = [info_of(infos, env) for env in range(self.num_envs)]
        self._reset_seeds()
        self._reset_options()
        return observations

    def step_async(self, actions: NDArray[np.integer[Any]]) -> None:
        self._actions = actions

    def step_wait(self) -> tuple[Observation, NDArray[np.float32], NDArray[np.bool_], list[Info]]:
        observations, rewards, has_ended, batched = self._hosts.step(self._actions)
        truncation = {"TimeLimit.truncated": has_ended and self._hosts.truncates}
        infos = [info_of(batched, env) | truncation for env in range(self.num_envs)]
        if has_ended:
            for info, observation in zip(infos, observations, strict=True):
                info["terminal_observation"] = observation
            observations, batched = self._hosts.reset()
            self.reset_infos = [info_of(batched, env) for env in range(self.num_envs)]
        return observations, rewards, np.full(self.num_envs, has_ended), infos

    def action_masks(self) -> NDArray[np.bool_]:
        """`EsperEnv.action_masks` of each host, as rows."""
        return self._hosts.masks()

    def close(self) -> None:
        self._hosts.close()

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        return [getattr(self, attr_name) for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: object, indices: VecEnvIndices = None) -> None:
        setattr(self, attr_name, value)

    def env_method(self, method_name: str, *_args: object, indices: VecEnvIndices = None, **_: object) -> list[Any]:
        if method_name != "action_masks":
            raise AttributeError(f"the hosts have no method {method_name!r}, only action_masks")
        masks = self.action_masks()
        return [masks[env] for env in self._get_indices(indices)]

    def env_is_wrapped(self, wrapper_class: type[gymnasium.Wrapper], indices: VecEnvIndices = None) -> list[bool]:
        return [False for _ in self._get_indices(indices)]
