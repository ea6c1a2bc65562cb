"""The control loop: at each interval it observes, calls the controller, and applies the action."""

import time
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property
from typing import Any

from uavsim.engine.control.actions import ActionParser, Command
from uavsim.engine.control.actuator import Actuator
from uavsim.engine.control.local_actions import build_release_commands, merge_local_commands
from uavsim.engine.control.log import ControlLog
from uavsim.engine.control.observer import Observer
from uavsim.engine.control.task_port import TaskPort
from uavsim.engine.energy.recorder import EnergyRecorder
from uavsim.engine.engine import Engine
from uavsim.engine.scheduler import EventPriority
from uavsim.errors import ControllerError, add_error_context
from uavsim.problems import ACTION_NAMES, Action, Observation
from uavsim.problems.registry import SolverSpec
from uavsim.results import ResultTable
from uavsim.scenario import TIME_EPSILON_S
from uavsim.world.random_streams import RandomStream, create_rng
lazy from uavsim.engine.control.beacons import BeaconExchange

_FIRST_SUBSTREAM = 2**32  # above the substreams of a mission's solvers


class ControlLoop:
    """A step follows its instant's movement, failures and detections, and precedes its arrivals and decisions.

    The controller's values for `external_actions` are ignored, and it is not called if they include all of its
    optional attribute `action_names`. If it raises or returns an invalid action, the loop stores `error` and stops the
    run. `get_task_port` is called after the mission has started.
    """

    def __init__(
        self,
        engine: Engine,
        spec: SolverSpec,
        energy: EnergyRecorder,
        get_task_port: Callable[[], TaskPort | None],
        external_actions: Collection[str] = (),
    ) -> None:
        scenario = engine.world.scenario
        assert scenario.control
        self._engine, self._config, self._spec, self._energy = engine, scenario.control, spec, energy
        self._get_task_port, self._external_actions = get_task_port, frozenset(external_actions)
        self._log = ControlLog(scenario.output, len(engine.world.nodes))
        self._end_s = scenario.horizon_s - TIME_EPSILON_S
        self._beacons = None
        if self._config.observation == "local":
            self._beacons = BeaconExchange(engine, self._config, lambda: self.observer.build_observation())
        substreams = range(_FIRST_SUBSTREAM, _FIRST_SUBSTREAM + (scenario.num_uavs if self._beacons else 1))
        action_names = getattr(spec.factory, "action_names", ACTION_NAMES)
        is_needed = not external_actions or not self._external_actions.issuperset(action_names)
        with add_error_context("control", scenario.source_name):
            rngs = (create_rng(scenario.seed, RandomStream.SOLVER, substream) for substream in substreams)
            self._controllers = list(map(spec.build_solver, rngs)) if is_needed else []
        self.observation: Observation | None = None  # of the step in progress
        self.error: ControllerError | None = None
        self._local_observations: Sequence[Observation] | None = None
        self._external_commands: dict[str, Command] = {}
        self._step_count, self._wall_time_s = 0, 0.0
        engine.scheduler.schedule(0.0, EventPriority.CONTROL, self._begin_step)

    @cached_property
    def observer(self) -> Observer:
        return Observer(self._engine, self._config, self._energy, self._get_task_port())

    @cached_property
    def parser(self) -> ActionParser:
        return ActionParser(self._get_observation())

    @property
    def local_observations(self) -> Sequence[Observation]:
        """Each UAV's observation of this step, or at the end of the run. Under `global`, all are the same."""
        observation = self.observer.build_observation() if self._engine.is_finished else self._get_observation()
        if self._beacons is None:
            return [observation] * observation.num_uavs
        if self._local_observations is None:
            self._local_observations = self._beacons.build_local_observations(observation)
        return self._local_observations

    def set_action(self, action: Action) -> None:
        """Replace the controller's values for the keys of `action`, in the step at which the simulation is paused."""
        time_s = self._get_observation().time_s
        try:
            self.set_commands(self.parser.parse_action(action))
        except ControllerError as error:
            raise ControllerError(f"the action at {time_s:g} s is invalid: {error}") from None

    def set_commands(self, commands: Mapping[str, Command]) -> None:
        """Like `set_action`, for valid `commands`, whose arrays the caller must not use again."""
        self._get_observation()
        self._external_commands |= commands

    def set_local_commands(self, commands_by_uav: Mapping[int, Mapping[str, Command]]) -> None:
        """Like `set_action`, for commands from `parser`, of which each operational UAV decides only its own part."""
        observation, failed_uavs = self._get_observation(), self._engine.failed_uavs
        valid_commands = {uav: commands for uav, commands in commands_by_uav.items() if uav not in failed_uavs}
        if "offload" in self._external_actions:
            valid_commands |= build_release_commands(observation)
        self.set_commands(merge_local_commands(valid_commands, observation))

    def build_summary(self) -> dict[str, Any]:
        return {
            "controller": self._spec.name,
            "control_steps": self._step_count,
            "control_s": self._wall_time_s,
            **self._actuator.clip_counts,
            **(self._beacons.build_summary() if self._beacons else {}),
        }

    def build_table(self) -> ResultTable:
        return self._log.build_table(self.observer.build_observation())

    @cached_property
    def _actuator(self) -> Actuator:
        return Actuator(self._engine, self.observer.limits, self._get_task_port())

    def _get_observation(self) -> Observation:
        if self.observation is None:
            raise RuntimeError("the simulation is not paused at a control step. Call advance_to_control first")
        return self.observation

    def _begin_step(self, _: object) -> None:
        self.observation = observation = self.observer.build_observation()
        self._engine.scheduler.schedule(observation.time_s, EventPriority.CONTROL, self._end_step, observation)
        self._engine.scheduler.set_breakpoint()

    def _end_step(self, observation: Observation) -> None:
        engine, actuator, observer = self._engine, self._actuator, self.observer
        try:
            commands = self._compute_commands(observation) | self._external_commands
        except ControllerError as error:
            self.error, engine.is_aborted = error, True
            engine.scheduler.stop()
            return
        finally:
            self.observation, self._local_observations, self._external_commands = None, None, {}
        observer.previous_observation = observation
        for name in ACTION_NAMES:
            if name in commands:
                actuator.apply_command(name, commands[name])
        if port := self._get_task_port():
            port.begin_interval()
        if self._log.is_recording(observation.time_s):
            settings = engine.world.transmit_power_w, engine.frequency_hz, engine.bandwidth_fraction
            self._log.record_step(observation.time_s, actuator.get_velocity_mps(), *settings, observer.get_offload())
        self._step_count += 1
        if (next_s := self._step_count * self._config.interval_s) < self._end_s:
            engine.scheduler.schedule(next_s, EventPriority.CONTROL, self._begin_step)

    def _compute_commands(self, observation: Observation) -> dict[str, Command]:
        if not self._controllers or self._external_actions.issuperset(observation.limits.actions):
            return {}
        if self._beacons is None:
            return self._call_controller(self._controllers[0], observation)
        commands_by_uav = {
            uav: self._call_controller(controller, self.local_observations[uav])
            for uav, controller in enumerate(self._controllers)
            if uav not in self._engine.failed_uavs
        }
        if "offload" not in self._external_actions:
            commands_by_uav |= build_release_commands(observation)
        return merge_local_commands(commands_by_uav, observation)

    def _call_controller(
        self, controller: Callable[[Observation], Any], observation: Observation
    ) -> dict[str, Command]:
        start_s = time.perf_counter()
        try:
            action = controller(observation)
        except (Exception, SystemExit) as error:
            error.with_traceback(error.__traceback__ and error.__traceback__.tb_next)  # starts in the controller
            raise ControllerError(f"{self._format_call(observation)} raised {type(error).__name__}: {error}") from error
        self._wall_time_s += time.perf_counter() - start_s
        if self._external_actions and isinstance(action, Mapping):
            action = {name: value for name, value in action.items() if name not in self._external_actions}
        try:
            return self.parser.parse_action(action, observation.uav)
        except ControllerError as error:
            raise ControllerError(f"{self._format_call(observation)} returned an invalid action: {error}") from None

    def _format_call(self, observation: Observation) -> str:
        uav_text = "" if observation.uav is None else f" on UAV {observation.uav}"
        return f"at {observation.time_s:g} s, the controller {self._spec.name}{uav_text}"
