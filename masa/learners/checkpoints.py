"""Saving a run in progress, and picking it up again."""

import contextlib
import json
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from filelock import FileLock, Timeout

from masa.core.files import Location, check_free, json_bytes, parse_json, write_files
from masa.learners.buffers import Batch
from masa.learners.collector import Collector
from masa.learners.learner import Learner, OffPolicyLearner
from masa.policies.trained import FILES, TrainedPolicy

FORMAT_VERSION = 1
FILE = "checkpoint.safetensors"


def _differences(saved: Any, wanted: Any, name: str = "") -> list[str]:
    if isinstance(saved, dict) and isinstance(wanted, dict):
        return [each for key in {**saved, **wanted} for each in _differences(saved.get(key), wanted.get(key), key)]
    if isinstance(saved, list) and isinstance(wanted, list) and len(saved) == len(wanted):
        return [each for pair in zip(saved, wanted, strict=True) for each in _differences(*pair, name)]
    return [] if saved == wanted else [f"{name} was {saved!r} and is now {wanted!r}"]


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[tuple[dict[str, Any], Any]]:
    """A checkpoint's record of its run, and the file to take its tensors from."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            yield parse_json((file.metadata() or {}).get("masa", "{}"), path, "checkpoint", FORMAT_VERSION), file
    except safetensors.SafetensorError as error:
        raise ValueError(f"{path} is damaged ({error}). Choose another folder to start again.") from error


def saved_identity(folder: Location | None) -> dict[str, Any]:
    """The settings of the run that `folder` holds, or nothing."""
    if folder is None or not (path := Path(folder).expanduser() / FILE).exists():
        return {}
    with _opened(path) as (run, _):
        return run["identity"]


class Checkpoints:
    """A folder that holds one run: everything needed to go on in one file, and the latest policy beside it."""

    def __init__(self, folder: Location, seconds: float, identity: dict[str, Any]) -> None:
        self.folder, self.seconds = Path(folder).expanduser(), seconds
        self.path = self.folder / FILE
        self._identity = json.loads(json.dumps(identity))
        self._due = 0.0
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
        began = time.monotonic()
        tensors = {"episodes": torch.from_numpy(collector.episodes)}
        for index, learner in enumerate(learners):
            tensors |= learner.state_dict(prefix=f"{index}.networks.")
            for number, optimiser in enumerate(learner.optimisers):
                tensors |= {f"{index}.optimiser.{number}.{key}": each for key, each in optimiser.state().items()}
            if isinstance(learner, OffPolicyLearner):
                tensors |= {
                    f"{index}.replay.{name}": ring[: learner.replay.written]
                    for name, ring in learner.replay.rows.items()
                }
                tensors[f"{index}.written"] = torch.tensor(learner.replay.written)
        run = {"identity": self._identity, "steps": int(collector.steps), "batches": batches, "history": policy.log}
        header = {"masa": json_bytes("checkpoint", FORMAT_VERSION, run).decode()}
        content = safetensors.torch.save({name: each.cpu().contiguous() for name, each in tensors.items()}, header)
        write_files(self.folder, {FILE: content, **policy.files()}, overwrite=True)
        # A large replay buffer is saved less often, so that saving never takes more than a tenth of the run.
        self._due = time.monotonic() + (self.seconds and max(self.seconds, 10 * (time.monotonic() - began)))

    def restore(self, policy: TrainedPolicy, learners: Sequence[Learner], collector: Collector) -> int:
        """Put everything back as it was saved, and return the number of batches played by then."""
        with _opened(self.path) as (run, file):
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        if differences := _differences(run["identity"], self._identity):
            raise ValueError(
                f"{self.folder} holds another run: {'; '.join(differences[:3])}. Repeat its settings to resume it, or "
                "choose another folder."
            )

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
