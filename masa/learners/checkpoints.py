"""Saving a run in progress, and picking it up again."""

import contextlib
import json
import tempfile
import time
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from filelock import FileLock, Timeout

from masa.core.files import Location, check_free, json_bytes, parse_json, write_files
from masa.core.reuse import Dependencies, differences
from masa.learners.buffers import Batch
from masa.learners.collector import Collector
from masa.learners.learner import Learner, OffPolicyLearner
from masa.policies.trained import FILES, TrainedPolicy

FORMAT_VERSION = 3
FILE = "checkpoint.safetensors"
_WAY_OUT = "Otherwise choose another folder; start_from=load_policy(folder) keeps what was learned."


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[tuple[dict[str, Any], Any]]:
    """A checkpoint's record of its run, and the file to take its tensors from."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            yield parse_json((file.metadata() or {}).get("masa", "{}"), path, "checkpoint", FORMAT_VERSION), file
    except safetensors.SafetensorError as error:
        raise ValueError(f"{path} is damaged ({error}). Choose another folder to start again.") from error


def saved_settings(folder: Location | None) -> dict[str, Any]:
    """The settings of the run that `folder` holds, with the hyper-parameters that its caller `named`, or nothing."""
    if folder is None or not (path := Path(folder).expanduser() / FILE).exists():
        return {}
    with _opened(path) as (run, _):
        return run["identity"] | {"named": run.get("named", [])}


class Checkpoints:
    """A folder that holds one run: everything needed to go on in one file, and the latest policy beside it."""

    def __init__(self, dependencies: Dependencies, seconds: float, settings: dict[str, Any], named: list[str]) -> None:
        self.folder, self.seconds, self._dependencies = dependencies.folder, seconds, dependencies
        self.path, self._settings = self.folder / FILE, json.loads(json.dumps(settings))
        self._named, self._due, self._aside = named, 0.0, ""
        if not self.path.exists():
            check_free(self.folder, FILES)
        self.folder.mkdir(parents=True, exist_ok=True)
        self._lock = FileLock(self.folder / ".lock")
        try:
            self._lock.acquire(blocking=False)
        except Timeout:
            raise RuntimeError(
                f"Another run is training in {self.folder}. Wait for it, or choose another folder."
            ) from None
        for name in (FILE, *FILES):
            for leftover in self.folder.glob(f"{name}.*.part"):
                leftover.unlink()

    def close(self) -> None:
        self._lock.release()

    @property
    def due(self) -> bool:
        return time.monotonic() >= self._due

    def save(self, policy: TrainedPolicy, learners: Sequence[Learner], collector: Collector, batches: int) -> None:
        """Write the checkpoint. After the first step a full disk only warns, and the policy goes where it fits."""
        began = time.monotonic()
        tensors = {"episodes": torch.from_numpy(collector.episodes)}
        for index, learner in enumerate(learners):
            tensors |= learner.state_dict(prefix=f"{index}.networks.")
            for number, optimiser in enumerate(learner.optimisers):
                tensors |= {f"{index}.optimiser.{number}.{key}": each for key, each in optimiser.state().items()}
            if isinstance(learner, OffPolicyLearner):
                replay = learner.replay
                tensors |= {f"{index}.replay.{name}": ring[: replay.written] for name, ring in replay.rows.items()}
                tensors[f"{index}.written"] = torch.tensor(replay.written)
        run = {"identity": self._settings, "steps": int(collector.steps), "batches": batches, "history": policy.log}
        run |= {"named": self._named, "depends_on": self._dependencies.record()}
        header = {"masa": json_bytes("checkpoint", FORMAT_VERSION, run).decode()}
        content = safetensors.torch.save({name: each.cpu().contiguous() for name, each in tensors.items()}, header)
        try:
            write_files(self.folder, {FILE: content, **policy.files()}, overwrite=True)
        except OSError as error:
            if not collector.steps:
                raise
            warnings.warn(f"The checkpoint could not be saved ({error}). {self._put_aside(policy)}", stacklevel=2)
        # A large replay buffer is saved less often, so that saving never takes more than a tenth of the run.
        self._due = time.monotonic() + (self.seconds and max(self.seconds, 10 * (time.monotonic() - began)))

    def _put_aside(self, policy: TrainedPolicy) -> str:
        with contextlib.suppress(OSError):
            policy.save(self.folder, overwrite=True)
            return f"The policy alone is in {self.folder}."
        with contextlib.suppress(OSError):
            self._aside = self._aside or tempfile.mkdtemp(prefix="masa-policy-")
            policy.save(self._aside, overwrite=True)
            return f"The policy alone is in {self._aside}."
        return "Save the policy that train returns somewhere else."

    def restore(self, policy: TrainedPolicy, learners: Sequence[Learner], collector: Collector) -> int:
        """Put everything back as it was saved, and return the number of batches played by then."""
        with _opened(self.path) as (run, file):
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        self._dependencies.check(run.get("depends_on"), differences(run["identity"], self._settings), _WAY_OUT)

        def under(prefix: str) -> dict[str, torch.Tensor]:
            return {name.removeprefix(prefix): each for name, each in tensors.items() if name.startswith(prefix)}

        for index, learner in enumerate(learners):
            learner.load_state_dict(under(f"{index}.networks."))
            for number, optimiser in enumerate(learner.optimisers):
                optimiser.load(under(f"{index}.optimiser.{number}."))
            if isinstance(learner, OffPolicyLearner):
                learner.replay.refill(Batch(under(f"{index}.replay.")), int(tensors[f"{index}.written"]))
        policy.log.update(run["history"])
        collector.episodes, collector.steps = np.array(tensors["episodes"].tolist()), run["steps"]
        collector.start()
        return int(run["batches"])
