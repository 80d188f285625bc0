"""`train`: from an algorithm's name and an environment to a policy."""

import contextlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from masa.adapters.foreign import as_batched
from masa.core.checks import number
from masa.core.files import Location
from masa.core.reuse import Dependencies
from masa.core.seeds import checked_seed
from masa.learners.checkpoints import Checkpoints, saved_settings
from masa.learners.history import History
from masa.learners.run import Run
from masa.policies.modules import TorchPolicy
from masa.policies.networks import Network, torch_on_one_thread
from masa.policies.trained import TrainedPolicy


def train(
    algorithm: str | Mapping[Any, Any],
    env: Any,
    *,
    steps: int | None = None,
    seed: int = 0,
    num_envs: int | None = None,
    device: str = "cpu",
    rollout: int | None = None,
    against: Any = None,
    start_from: TrainedPolicy | TorchPolicy | None = None,
    checkpoint: Location | None = None,
    checkpoint_seconds: float = 30,
    version: str | int | None = None,
    tensorboard: Location | None = None,
    progress: bool | None = None,
    **hyperparameters: Any,
) -> TrainedPolicy:
    """Train every team of `env`, attacks included, and return the policy.

    Ctrl-C, SIGTERM or an error saves the checkpoint as it stands, and the exception carries the `policy` so far.

    Args:
        algorithm: A name from `masa list`, or a dict from each team to a name or to a policy that stays frozen.
        env: Any ParallelEnv, or a function that makes one.
        steps: Joint steps, summed over all worlds.
        seed: The same seed gives the same policy on the same CPU and number of threads.
        num_envs: Worlds side by side. An environment given as an instance is always one.
        device: Where the networks learn, such as `"cuda"`. The policy comes back on the CPU.
        rollout: Steps of each world between updates.
        against: A `Threat` to observations, or a dict such as `{"observation": 0.1}`. A constrained learner then
            keeps its budgets under an attack that seeks cost.
        start_from: A policy with the same architecture to go on training from, or a `TorchPolicy` to imitate first.
        checkpoint: A folder to save the run in every `checkpoint_seconds`. The same call again resumes it.
        version: Your word for what a checkpoint cannot identify, such as a server. Change it whenever that changes.
        tensorboard: A folder for TensorBoard's logs.
        progress: Show a bar; by default, in terminals and notebooks.
        hyperparameters: See `masa.learners.settings`. Each applies to every algorithm in use that has it.
    """
    # The default batch grows with `steps`, and a run that is made longer must keep its own.
    saved = saved_settings(checkpoint)
    num_envs = saved.get("num_envs") if num_envs is None else num_envs
    rollout = saved.get("rollout") if rollout is None else rollout
    if isinstance(start_from, TrainedPolicy) and start_from.flattens_images:
        hyperparameters.setdefault("convolutional", False)
    with contextlib.ExitStack() as stack:
        # The caller's modes and default device are for the caller's own networks.
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.autocast("cpu", enabled=False))
        if torch.get_default_device().type != "cpu":
            stack.enter_context(torch.device("cpu"))
        sizes = (steps, checked_seed(seed), num_envs, checked_device(device), rollout)
        hyperparameters |= {} if against is None else {"against": against}
        run = Run(algorithm, as_batched(env), *sizes, hyperparameters, train.__kwdefaults__ or (), saved)
        if start_from is not None:
            run.adopt(start_from)
        folder = None
        if checkpoint is not None:
            seconds = number("checkpoint_seconds", checkpoint_seconds, low=0)
            outputs = [Path(each).expanduser().resolve() for each in (checkpoint, tensorboard) if each is not None]
            given = {"frozen": run.frozen} | ({"start_from": start_from} if isinstance(start_from, TorchPolicy) else {})
            needs = Dependencies(outputs[0], run.env, given, version, lambda p: p.resolve() in outputs)
            folder = Checkpoints(needs, seconds, run.settings, list(hyperparameters))
            stack.callback(folder.close)
        history = stack.enter_context(contextlib.closing(History(run.env, tensorboard)))
        run.build()
        networks = [each for learner in run.learners for each in learner.modules() if isinstance(each, Network)]
        stack.enter_context(torch_on_one_thread(all(network.learns_in_kernels for network in networks)))
        return run.finish(history, folder, progress)


def checked_device(name: Any) -> torch.device:
    try:
        # Learners keep some numbers in float64, which Apple's mps lacks.
        return torch.zeros(1, dtype=torch.float64, device=name).cpu().to(name).device
    except (RuntimeError, AssertionError, TypeError, ImportError) as error:
        raise ValueError(f"device={name!r} is not available here ({error}). Use device='cpu'.") from error
