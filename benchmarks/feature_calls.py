"""The calls that the feature benchmark times: a CLI command, and the same work through the Python API."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import uavsim
from uavsim.scenario import build_bundle

SEED = 4242  # no solver or default was tuned on this seed


class FeatureCall(NamedTuple):
    """`cli_arguments` is empty for a feature without a command."""

    python_function: Callable[[], object]
    cli_arguments: tuple[str, ...] = ()


def build_call(command, path, **options):
    """Return the call of `command`, and of the `uavsim` function with the same name."""
    flags = [f"--{name}={value}" for name, value in options.items()]
    return FeatureCall(partial(getattr(uavsim, command), path, **options), (command, str(path), *flags))


def build_saving_call(command, path, plots=False, **options):
    """Return the call of a `command` that writes results. The output directories are beside `path`."""
    python_function, cli_arguments = build_call(command, path, **options)
    return FeatureCall(
        partial(python_function, out=path.with_name("python_output"), plots=plots),
        (*cli_arguments, f"--out={path.with_name('cli_output')}", *([] if plots else ["--no-plots"])),
    )


def build_run_call(scenario, overrides, directory, plots=False):
    """Write `scenario` with its `overrides` and input files to `directory`, and return the call that runs it."""
    for file_name, content in build_bundle(uavsim.check(scenario, overrides=overrides | {"seed": SEED})).items():
        (directory / file_name).parent.mkdir(exist_ok=True)
        (directory / file_name).write_bytes(content)
    return build_saving_call("run", directory / "scenario.toml", plots)


def build_gymnasium_call(duration_s, uav_count):
    """Return the call that creates the environment of edge_15uav, and runs one episode under random actions."""
    overrides = {"duration": duration_s, "uavs.0.count": uav_count}

    def run_episode():
        import gymnasium

        env = gymnasium.make("uavsim.envs:uavsim/Swarm-v0", scenario="edge_15uav", overrides=overrides)
        env.reset(seed=SEED)
        env.action_space.seed(SEED)
        while not any(env.step(env.action_space.sample())[2:4]):
            pass

    return FeatureCall(run_episode)


def build_pettingzoo_call(duration_s, uav_count):
    """Return the same call as `build_gymnasium_call`, with an agent for each UAV."""
    overrides = {"duration": duration_s, "uavs.0.count": uav_count}

    def run_episode():
        from uavsim.envs import make_parallel_env

        env = make_parallel_env("edge_15uav", overrides=overrides)
        env.reset(seed=SEED)
        for index, agent in enumerate(env.agents):
            env.action_space(agent).seed(SEED + index)
        while env.agents:
            env.step({agent: env.action_space(agent).sample() for agent in env.agents})

    return FeatureCall(run_episode)
