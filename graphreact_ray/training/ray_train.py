"""Running a stage on Ray Train: workers, checkpoints, recovery and loss curves."""

import logging
import os
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import ray.train
import torch
from ray.train.torch import TorchTrainer
from torch.utils.tensorboard import SummaryWriter

from graphreact_ray.config.schema import Config, TrainConfig
from graphreact_ray.errors import GraphReActError, RunError, StorageError, logger
from graphreact_ray.runtime import cluster
from graphreact_ray.runtime.autoscaler import obtainable_gpus
from graphreact_ray.storage import Folder
from graphreact_ray.training.loop import Stage, Trainer, WorkerRank

WORK = "work"
_SCORE = "validation_loss"


@dataclass(frozen=True)
class Best:
    folder: Folder
    step: int
    validation_loss: float


def fit(name: str, make_stage: Callable[[], Stage], out: Folder, config: Config) -> Best:
    """Train, or resume from the checkpoints in `out`, and return the one with the lowest validation loss."""
    work = out / WORK
    settings = config.train
    on_gpu = bool(config.llm.gpus)
    workers = settings.workers or (_gpu_workers(settings) if on_gpu else 1)
    threads = config.llm.threads or cluster.threads_for(workers)
    resources = {"CPU": 1, "GPU": int(on_gpu)}
    scaling = ray.train.ScalingConfig(num_workers=workers, use_gpu=on_gpu, resources_per_worker=resources)
    # Ray Train counts a failure of its controller each time that it has waited so long for its workers.
    starts = int(config.run.resource_seconds // float(os.environ.get("RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S", 60)))
    run = ray.train.RunConfig(
        name=name,
        storage_path=work.path(),
        storage_filesystem=work.filesystem,
        failure_config=ray.train.FailureConfig(max_failures=config.run.max_attempts, controller_failure_limit=starts),
        checkpoint_config=ray.train.CheckpointConfig(2, _SCORE, "min"),  # The latest is always kept too.
    )
    loop = partial(_train, name, make_stage, out, settings.checkpoint_steps, threads)
    try:
        result = TorchTrainer(lambda: loop(), scaling_config=scaling, run_config=run).fit()
    except OSError as error:
        raise StorageError(f"Cannot write {work}: {error}. The same command resumes from its checkpoint.") from error
    except ray.train.TrainingFailedError as error:
        causes = list(getattr(error, "worker_failures", {}).values()) or [error]
        if isinstance(causes[0], GraphReActError):
            raise causes[0] from None
        if isinstance(error, ray.train.ControllerError) and "timed out" in str(error):
            raise RunError(
                f"The cluster found no room for train.workers={workers} in "
                f"run.resource_seconds={config.run.resource_seconds:g}. Check `ray status` and your quota."
            ) from error
        reason = str(causes[0]).strip().splitlines()[-1]
        raise RunError(f"Training the {name} failed: {reason} The same command resumes from its checkpoint.") from error
    checkpoint, metrics = min(result.best_checkpoints, key=lambda pair: pair[1][_SCORE])
    return Best(work / name / Path(checkpoint.path).name, metrics["step"], metrics[_SCORE])


def _gpu_workers(settings: TrainConfig) -> int:
    """The GPUs that are up. More machines are started only for workers that would get a group in each step."""
    return int(max(1, cluster.gpus(), min(obtainable_gpus(), settings.groups_a_step)))


def _train(name: str, make_stage: Callable[[], Stage], out: Folder, every: int, threads: int) -> None:
    torch.set_num_threads(threads)
    for noisy in ("", "ray.train"):  # Ray Train would show every download request and every report.
        logging.getLogger(noisy).setLevel(logging.WARNING)
    logger.setLevel(logging.INFO)
    context = ray.train.get_context()
    worker = WorkerRank(context.get_world_rank(), context.get_world_size())
    trainer = Trainer(make_stage(), worker)
    checkpoints = out / WORK / name
    if not trainer.stage.steps:  # The starting values are the result.
        return _report(trainer, trainer.validate(), checkpoints)
    checkpoint = ray.train.get_checkpoint()
    if checkpoint:
        with checkpoint.as_directory() as folder:
            trainer.restore(Path(folder))
        if worker.rank == 0:
            logger.info("Training the %s: resumed after step %d", name, trainer.step)
    losses: dict[int, float] = {}
    started = time.monotonic()
    first = trainer.step
    for loss in trainer.run():
        losses[trainer.step] = loss
        if trainer.step % every and trainer.step < trainer.stage.steps:
            continue
        validation_loss = trainer.validate()
        if worker.rank == 0:
            _publish_curves(out / "logs" / name, losses, validation_loss)
            left = (time.monotonic() - started) / (trainer.step - first) * (trainer.stage.steps - trainer.step)
            mean = sum(losses.values()) / len(losses)
            figures = f"loss {mean:.3f}, validation loss {validation_loss:.3f}, ETA {left:.0f} s"
            logger.info(f"Training the {name}: step {trainer.step}/{trainer.stage.steps}, {figures}")
        _report(trainer, validation_loss, checkpoints)
        losses = {}


def _report(trainer: Trainer, validation_loss: float, checkpoints: Folder) -> None:
    def upload(checkpoint: ray.train.Checkpoint, name: str) -> ray.train.Checkpoint:
        """Ray Train's own upload would take a refusal for success, and then delete the checkpoint before it."""
        checkpoints.copy_folder(name, Folder(checkpoint.path))
        return ray.train.Checkpoint(checkpoints.path(name), checkpoints.filesystem)

    with tempfile.TemporaryDirectory() as scratch:
        checkpoint = None
        if trainer.worker.rank == 0:
            trainer.save(Path(scratch))
            checkpoint = ray.train.Checkpoint.from_directory(scratch)
        ray.train.report({"step": trainer.step, _SCORE: validation_loss}, checkpoint, checkpoint_upload_fn=upload)


def _publish_curves(logs: Folder, losses: dict[int, float], validation_loss: float) -> None:
    """One event file a checkpoint, named by step: object stores cannot append, and a repeated step replaces itself."""
    with tempfile.TemporaryDirectory() as scratch:
        with SummaryWriter(scratch) as writer:
            for step, loss in losses.items():
                writer.add_scalar("loss/training", loss, step)
            writer.add_scalar("loss/validation", validation_loss, max(losses))
        logs.write_bytes(f"events.out.tfevents.{max(losses):010d}", next(Path(scratch).iterdir()).read_bytes())
