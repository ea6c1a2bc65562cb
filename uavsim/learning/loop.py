"""The shared training loop, and the export and restoration of training state."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from uavsim.io.weights import NamedArrays

type LossFunction = Callable[[Tensor, int], Tensor]  # called with the sample indices of a batch and the step index


@dataclass(frozen=True)
class TrainingObjective:
    """A loss function and the optimiser that minimises it."""

    name: str
    loss_function: LossFunction
    optimiser: Optimizer
    learning_rate_schedule: Callable[[int], float] | None = None  # maps the step index to the learning rate
    max_gradient_norm: float | None = None

    def run_step(self, sample_indices: Tensor, step: int) -> float:
        """Apply one gradient update for the batch `sample_indices`, and return the loss before the update."""
        if self.learning_rate_schedule:
            for parameter_group in self.optimiser.param_groups:
                parameter_group["lr"] = self.learning_rate_schedule(step)
        self.optimiser.zero_grad()
        loss = self.loss_function(sample_indices, step)
        torch.autograd.backward(loss)
        if self.max_gradient_norm:
            parameters = [parameter for group in self.optimiser.param_groups for parameter in group["params"]]
            nn.utils.clip_grad_norm_(parameters, self.max_gradient_norm)
        self.optimiser.step()
        return loss.item()


def optimise_objectives(
    objectives: Sequence[TrainingObjective], sample_count: int, batch_size: int, steps: range
) -> dict[str, float]:
    """For each of `steps`, update all `objectives` in order on one batch. Return the mean loss by objective name.

    An epoch is a random permutation of the samples, and takes ceil(`sample_count` / `batch_size`) steps. The caller
    sets the seed and the training mode of the networks.
    """
    losses: dict[str, list[float]] = {objective.name: [] for objective in objectives}
    for step, sample_indices in zip(steps, _iterate_shuffled_batches(sample_count, batch_size), strict=False):
        for objective in objectives:
            losses[objective.name].append(objective.run_step(sample_indices, step))
    return {name: sum(values) / len(values) if values else math.nan for name, values in losses.items()}


def _iterate_shuffled_batches(sample_count: int, batch_size: int) -> Iterator[Tensor]:
    while sample_count:
        yield from torch.split(torch.randperm(sample_count), batch_size)


@contextmanager
def use_single_thread() -> Iterator[None]:
    """Limit torch to one thread. More threads do not speed up these networks, and they change the results."""
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(thread_count)


@contextmanager
def use_torch_seed(seed: int) -> Iterator[None]:
    """Seed torch and limit it to one thread, so that results are reproducible. Restore both settings on exit."""
    with torch.random.fork_rng(devices=[]), use_single_thread():
        torch.default_generator.manual_seed(seed)  # torch.manual_seed takes milliseconds, and imports the compiler
        yield


@contextmanager
def use_evaluation_mode(network: nn.Module) -> Iterator[None]:
    """Put `network` in evaluation mode and disable gradients. Restore the previous mode on exit."""
    was_training = network.training
    network.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        network.train(was_training)


def export_state(components: Mapping[str, nn.Module | Optimizer]) -> NamedArrays:
    """Return copies of the weights and optimiser moments of `components`, keyed by `COMPONENT/TENSOR`."""
    state: NamedArrays = {}
    for prefix, component in components.items():
        tensors = component.state_dict()
        if isinstance(component, Optimizer):
            entries = tensors["state"].items()
            tensors = {f"{index}.{name}": value for index, moments in entries for name, value in moments.items()}
        state |= {f"{prefix}/{name}": value.numpy().copy() for name, value in tensors.items() if value is not None}
    return state


def restore_state(components: Mapping[str, nn.Module | Optimizer], state: Mapping[str, object]) -> None:
    """Load `state`, as returned by `export_state`, into `components`."""
    for component_name, component in components.items():
        prefix = f"{component_name}/"
        tensors = {key.removeprefix(prefix): torch.tensor(state[key]) for key in state if key.startswith(prefix)}
        if isinstance(component, Optimizer):
            moments: dict[int, dict[str, Tensor]] = {}
            for key, tensor in tensors.items():
                parameter_index, _, moment_name = key.partition(".")
                moments.setdefault(int(parameter_index), {})[moment_name] = tensor
            component.load_state_dict(component.state_dict() | {"state": moments})
        else:
            component.load_state_dict(tensors)
