"""A Gymnasium vector environment that steps several swarms in each process.

A step is so short that AsyncVectorEnv, with a message and an idle parent for every step of every swarm, gains little.
"""

import multiprocessing
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import CloudpickleWrapper, batch_space

from uavsim.envs.core import METADATA
from uavsim.envs.swarm_env import SwarmEnv
from uavsim.errors import ControllerError, InputError
from uavsim.scenario import ScenarioSource

type Request = tuple[str, Sequence[Any]]  # a method of SwarmGroup, and its argument for each environment


class SwarmGroup:
    """The environments of one process. One whose episode has ended is reset in its next step."""

    def __init__(self, create_env: Callable[[], SwarmEnv], env_count: int) -> None:
        self.envs = [create_env() for _ in range(env_count)]

    def handle_request(self, request: Request) -> list[Any] | Exception:
        """Return each environment's result, or the first exception, so that the caller can still read every reply."""
        name, arguments = request
        try:
            return list(map(getattr(self, name), self.envs, arguments, strict=True))
        except Exception as error:  # noqa: BLE001
            return error

    def reset(self, env: SwarmEnv, seed: int | None) -> tuple[Any, ...]:
        observation, info = env.reset(seed=seed)
        return observation, 0.0, False, False, info

    def step(self, env: SwarmEnv, action: Any) -> tuple[Any, ...]:
        return self.reset(env, None) if env.runner.has_ended else env.step(action)

    def call(self, env: SwarmEnv, name: str) -> Any:
        return getattr(env, name)()


def _serve_requests(connection: Connection, create_env: Callable[[], SwarmEnv], env_count: int) -> None:
    group = SwarmGroup(create_env, env_count)
    with suppress(EOFError, ConnectionError, KeyboardInterrupt):  # the parent has closed the pipe, or has ended
        while True:
            connection.send(group.handle_request(connection.recv()))


class SwarmVectorEnv(VectorEnv[Any, Any, Any]):
    """`num_envs` copies of `uavsim/Swarm-v0` in `process_count` processes, of which the caller is one.

    The default is a process for each core. `options` are those of SwarmEnv.
    """

    metadata = METADATA | {"autoreset_mode": AutoresetMode.NEXT_STEP}

    def __init__(
        self,
        scenario: ScenarioSource = "edge_15uav",
        num_envs: int = 8,
        process_count: int | None = None,
        **options: Any,
    ) -> None:
        self._workers: list[tuple[Any, Connection]] = []
        process_count = (os.process_cpu_count() or 1) if process_count is None else process_count
        if min(num_envs, process_count) < 1:
            raise InputError(f"num_envs and process_count must be at least 1, not {num_envs} and {process_count}.")
        groups = np.array_split(np.arange(num_envs), min(process_count, num_envs))
        self.num_envs, self._slices = num_envs, [slice(group[0], group[-1] + 1) for group in groups]
        create_env: Callable[[], Any] = partial(SwarmEnv, scenario, **options)
        self._group = SwarmGroup(create_env, len(groups[0]))  # first, so that invalid options raise in this process
        env = self._group.envs[0]
        self.single_observation_space, self.single_action_space = env.observation_space, env.action_space
        self.observation_space = batch_space(env.observation_space, num_envs)
        self.action_space, self.render_mode = batch_space(env.action_space, num_envs), env.render_mode
        for group in groups[1:]:
            connection, child_connection = multiprocessing.Pipe()
            arguments = child_connection, CloudpickleWrapper(create_env), len(group)
            process = multiprocessing.Process(target=_serve_requests, args=arguments, daemon=True)
            process.start()
            child_connection.close()
            self._workers.append((process, connection))

    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: Any = None
    ) -> tuple[Any, dict[str, Any]]:
        """Environment i gets the seed `seed` + i, or `seed[i]`."""
        if isinstance(seed, int | np.integer):
            seed = range(seed, seed + self.num_envs)
        observations, *_, infos = self._run_batch("reset", [None] * self.num_envs if seed is None else list(seed))
        return observations, infos

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        return self._run_batch("step", actions)

    def call(self, name: str) -> tuple[Any, ...]:
        """Return the result of the method `name`, such as `get_result` or `action_masks`, of each environment."""
        return tuple(self._send_requests("call", [name] * self.num_envs))

    def render(self) -> tuple[Any, ...]:
        return self.call("render")

    def close_extras(self, **_: Any) -> None:
        for process, connection in self._workers:
            connection.close()
            process.terminate()
            process.join()

    def _run_batch(self, name: str, arguments: Sequence[Any]) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        results = self._send_requests(name, arguments)
        observations, rewards, terminations, truncations, infos = zip(*results, strict=True)
        batched_infos: dict[str, Any] = {}
        for index, info in enumerate(infos):
            self._add_info(batched_infos, info, index)
        return np.array(observations), np.array(rewards), np.array(terminations), np.array(truncations), batched_infos

    def _send_requests(self, name: str, arguments: Sequence[Any]) -> list[Any]:
        if self.closed:
            raise gymnasium.error.ClosedEnvironmentError(f"{name} was called after close()")
        if len(arguments) != self.num_envs:
            raise ControllerError(f"{name} takes an entry for each of {self.num_envs} swarms, not {len(arguments)}")
        for (_, connection), entries in zip(self._workers, self._slices[1:], strict=True):
            connection.send((name, arguments[entries]))
        replies = [self._group.handle_request((name, arguments[self._slices[0]]))]
        replies += [connection.recv() for _, connection in self._workers]
        results = []
        for reply in replies:
            if isinstance(reply, Exception):
                raise reply
            results += reply
        return results
