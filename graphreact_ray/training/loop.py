"""The data-parallel loop that both stages share. It needs torch alone, so it also runs without Ray.

It sums the gradients itself. Few weights train, so one all-reduce a step is enough, and the update is the same for any
number of workers.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import torch
import torch.distributed as distributed
from safetensors.torch import load_file, save_file

from graphreact_ray.errors import ConfigError

STATE = "state.safetensors"
_WARM_UP = 0.05


@dataclass(frozen=True)
class WorkerRank:
    """Which of the workers this one is."""

    rank: int = 0
    workers: int = 1


class Stage(Protocol):
    """A step's data depends on its number alone, so a resumed run sees what an unbroken one would."""

    steps: int
    parameters: dict[str, torch.nn.Parameter]
    buffers: dict[str, torch.Tensor]

    def learning_rate(self, name: str) -> float: ...

    def backward(self, step: int, worker: WorkerRank) -> float:
        """Add this worker's part of the gradient, and return its part of the loss. The parts sum to the whole."""
        ...

    def validate(self, worker: WorkerRank) -> float:
        """This worker's part of the validation loss."""
        ...

    def export(self, folder: Path) -> None:
        """Write the files that go in a checkpoint."""
        ...


class Trainer:
    def __init__(self, stage: Stage, worker: WorkerRank) -> None:
        self.stage = stage
        self.worker = worker
        self.step = 0
        self._device = next(iter(stage.parameters.values())).device
        groups = [{"params": [p], "lr": stage.learning_rate(name)} for name, p in stage.parameters.items()]
        self._optimiser = torch.optim.Adam(groups)
        if worker.workers > 1:
            for parameter in stage.parameters.values():
                distributed.broadcast(parameter.data, 0)

    def run(self) -> Iterator[float]:
        """Take the remaining steps, and yield the loss of each."""
        parameters = list(self.stage.parameters.values())
        while self.step < self.stage.steps:
            self._optimiser.zero_grad()
            torch.manual_seed(self.step * self.worker.workers + self.worker.rank)
            loss = self._total(self.stage.backward(self.step, self.worker))
            if not math.isfinite(loss):
                raise ConfigError(f"The loss is {loss} at step {self.step + 1}. Lower train.*learning_rate.")
            self._sum_gradients(parameters)
            torch.nn.utils.clip_grad_norm_(parameters, 1.0)
            for name, group in zip(self.stage.parameters, self._optimiser.param_groups, strict=True):
                group["lr"] = self.stage.learning_rate(name) * self._schedule()
            self._optimiser.step()
            self.step += 1
            yield loss

    def validate(self) -> float:
        with torch.no_grad():
            return self._total(self.stage.validate(self.worker))

    def save(self, folder: Path) -> None:
        state = {"step": torch.tensor(self.step), **self.stage.parameters, **self.stage.buffers}
        for name, parameter in self.stage.parameters.items():
            state |= {f"{name}/{moment}": value for moment, value in self._optimiser.state[parameter].items()}
        save_file({name: value.detach().contiguous() for name, value in state.items()}, folder / STATE)
        self.stage.export(folder)

    def restore(self, folder: Path) -> None:
        state = load_file(folder / STATE)
        self.step = int(state["step"])
        with torch.no_grad():
            for name, tensor in {**self.stage.parameters, **self.stage.buffers}.items():
                tensor.copy_(state[name])
        kinds = ("step", "exp_avg", "exp_avg_sq")
        moments = [{kind: state[f"{name}/{kind}"] for kind in kinds} for name in self.stage.parameters]
        self._optimiser.load_state_dict(self._optimiser.state_dict() | {"state": dict(enumerate(moments))})

    def _schedule(self) -> float:
        """A short rise, then a straight fall to a tenth."""
        steps = self.stage.steps
        return min(1.0, (self.step + 1) / (_WARM_UP * steps)) * (1 - 0.9 * self.step / steps)

    def _total(self, value: float) -> float:
        if self.worker.workers == 1:
            return value
        total = torch.tensor(value, device=self._device)
        distributed.all_reduce(total)
        return float(total)

    def _sum_gradients(self, parameters: list[torch.nn.Parameter]) -> None:
        """One exchange a step, after accumulation. A worker may have had no gradient for a parameter."""
        flat = torch.cat([(torch.zeros_like(p) if p.grad is None else p.grad).ravel() for p in parameters])
        if self.worker.workers > 1:
            distributed.all_reduce(flat)
        for parameter, gradient in zip(parameters, flat.split([p.numel() for p in parameters]), strict=True):
            parameter.grad = gradient.view_as(parameter)
