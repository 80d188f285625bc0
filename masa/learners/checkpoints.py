"""Saving a run in progress, and picking it up again."""

import contextlib
import json
import sys
import tempfile
import time
import warnings
import weakref
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from filelock import FileLock, Timeout

from masa.core.files import Location, check_free, json_bytes, parse_json, write_files
from masa.core.identity import Identity
from masa.learners.buffers import Batch
from masa.learners.collector import Collector
from masa.learners.learner import Learner, OffPolicyLearner
from masa.policies.trained import FILES, TrainedPolicy

FORMAT_VERSION = 2
FILE = "checkpoint.safetensors"
_OUTSIDE = ("module ", "file ", "library ")
_played_last: weakref.WeakValueDictionary[Path, Any] = weakref.WeakValueDictionary()
"""For each folder that this process has saved in, the user's environment, or `sys` if a function makes them."""


class OtherRunError(ValueError):
    """A checkpoint is of another run, or cannot be shown to be of this one."""


def _differences(saved: Any, wanted: Any, name: str = "") -> list[str]:
    if isinstance(saved, dict) and isinstance(wanted, dict):
        return [each for key in {**saved, **wanted} for each in _differences(saved.get(key), wanted.get(key), key)]
    if isinstance(saved, list) and isinstance(wanted, list) and len(saved) == len(wanted):
        return [each for pair in zip(saved, wanted, strict=True) for each in _differences(*pair, name)]
    return [] if saved == wanted else [f"{name} was {saved!r} and is now {wanted!r}"]


def _changed(before: dict[str, str], now: dict[str, str]) -> set[str]:
    return {name for name, _ in before.items() ^ now.items()}


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[tuple[dict[str, Any], Any]]:
    """A checkpoint's record of its run, and the file to take its tensors from."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            yield parse_json((file.metadata() or {}).get("masa", "{}"), path, "checkpoint", FORMAT_VERSION), file
    except safetensors.SafetensorError as error:
        raise ValueError(f"{path} is damaged ({error}). Choose another folder to start again.") from error


def saved_settings(folder: Location | None) -> dict[str, Any]:
    """The settings of the run that `folder` holds, or nothing."""
    if folder is None or not (path := Path(folder).expanduser() / FILE).exists():
        return {}
    with _opened(path) as (run, _):
        return run["identity"]


class Checkpoints:
    """A folder that holds one run: everything needed to go on in one file, and the latest policy beside it."""

    def __init__(
        self,
        folder: Location,
        seconds: float,
        settings: dict[str, Any],
        identify: Callable[[], Identity],
        version: str | None = None,
        instance: Any = None,
    ) -> None:
        """`identify` reads what a run depends on beside its `settings`. `instance` is the user's, if they gave it."""
        self.folder, self.seconds = Path(folder).expanduser().absolute(), seconds
        self.path = self.folder / FILE
        self._settings, self._identify, self._version = json.loads(json.dumps(settings)), identify, version
        self._identity, self._instance = identify(), sys if instance is None else instance
        self._parts, self._changing = self._identity.parts, set[str]()
        """The digests at the start of the run, and the names of those that playing has changed since."""
        self._due, self._aside = 0.0, ""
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
        """Once there is something to lose, a full disk is a warning, and the policy is kept wherever there is room."""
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
        self._changing |= {name for name in _changed(self._parts, self._identify().parts) if "module " not in name}
        depends_on = {"parts": self._parts, "changing": sorted(self._changing), "version": self._version}
        run = {"identity": self._settings, "steps": int(collector.steps), "batches": batches, "history": policy.log}
        header = {"masa": json_bytes("checkpoint", FORMAT_VERSION, run | {"depends_on": depends_on}).decode()}
        content = safetensors.torch.save({name: each.cpu().contiguous() for name, each in tensors.items()}, header)
        try:
            write_files(self.folder, {FILE: content, **policy.files()}, overwrite=True)
            _played_last[self.folder] = self._instance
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

    def _check_same_run(self, run: dict[str, Any]) -> None:
        now, doubts = self._identity.parts, [f"{name} ({why})" for name, why in self._identity.unknown.items()]
        differences = _differences(run["identity"], self._settings)
        if saved := run.get("depends_on"):
            self._parts, self._changing = saved["parts"], set(saved["changing"])
            changed = sorted(_changed(self._parts, now), key=lambda name: (" " not in name, name))
            unsure = [name for name in changed if name in self._changing or name.startswith("library ")]
            differences += [f"{name} has changed" for name in changed if name not in unsure]
            differences += _differences(saved["version"] or self._version, self._version, "version")
            # The objects that this process has just trained on hold what their episodes left in them.
            are_played = _played_last.get(self.folder) is self._instance
            doubts += [f"{name} (it differs)" for name in unsure if " " in name or not are_played]
            self._parts = self._parts | {name: now[name] for name in unsure if name in now and " " in name}
        else:
            doubts += [f"{name} (an earlier masa did not record it)" for name in now if name.startswith(_OUTSIDE)]
        way_out = "Otherwise choose another folder; start_from=load_policy(folder) keeps what was learned."
        if differences:
            raise OtherRunError(
                f"{self.folder} holds another run: {'; '.join(differences[:3])}. Undo that to resume it. {way_out}"
            )
        if doubts and self._version is None:
            raise OtherRunError(
                f"{self.folder} may hold another run, because of {'; '.join(doubts[:3])}. If that is as it was, say so "
                f'with version="1", and change the version whenever it changes. {way_out}'
            )

    def restore(self, policy: TrainedPolicy, learners: Sequence[Learner], collector: Collector) -> int:
        """Put everything back as it was saved, and return the number of batches played by then."""
        with _opened(self.path) as (run, file):
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        self._check_same_run(run)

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
