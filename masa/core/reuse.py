"""Whether stored work may be taken up again: only if all that it depends on is as it was."""

import sys
import weakref
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from masa.core.batched import BatchedEnv, chain
from masa.core.identity import Identity

_OUTSIDE = ("module ", "file ", "library ")
_played_last: weakref.WeakValueDictionary[Path, Any] = weakref.WeakValueDictionary()
"""The user's instance whose work this process last saved in each folder. It is `sys` if a function makes them."""


class OtherRunError(ValueError):
    """A folder holds the work of another run, or work that cannot be shown to be of this one."""


def differences(saved: Any, wanted: Any, name: str = "") -> list[str]:
    """Where two JSON documents differ, in words."""
    if isinstance(saved, dict) and isinstance(wanted, dict):
        return [each for key in {**saved, **wanted} for each in differences(saved.get(key), wanted.get(key), key)]
    if isinstance(saved, list) and isinstance(wanted, list) and len(saved) == len(wanted):
        return [each for pair in zip(saved, wanted, strict=True) for each in differences(*pair, name)]
    return [] if saved == wanted else [f"{name} was {saved!r} and is now {wanted!r}"]


def _changed(before: Mapping[str, str], now: Mapping[str, str]) -> set[str]:
    return {name for name, _ in before.items() ^ now.items()}


class Dependencies:
    """What the work in `folder` depends on: `env` and the `others`, by name. Make it before anything is played.

    The user's `version` stands for whatever cannot be identified. `is_output` is as for `Identity`.
    """

    def __init__(
        self, folder: Path, env: BatchedEnv, others: Mapping[str, Any], version: Any, is_output: Callable[[Path], bool]
    ) -> None:
        self.folder, self._version = folder, None if version is None else str(version)
        self._identify = lambda: Identity({"env": env, **others}, is_output)
        self._identity = self._identify()
        self._parts, self._changing = self._identity.parts, set[str]()
        """The digests at the start of the work, and the names of those that playing has changed since."""
        layers = list(chain(env))
        self._instance = sys if any("make" in getattr(each, "_arguments", ()) for each in layers) else layers[-1]

    def record(self) -> dict[str, Any]:
        """The JSON to store beside the work as it now stands."""
        self._changing |= {name for name in _changed(self._parts, self._identify().parts) if "module " not in name}
        _played_last[self.folder] = self._instance
        return {"parts": self._parts, "changing": sorted(self._changing), "version": self._version}

    def check(self, saved: Mapping[str, Any] | None, changes: list[str], way_out: str) -> None:
        """Refuse work with another `record`, or with `changes` in its settings. An older format has no record."""
        now, doubts = self._identity.parts, [f"{name} ({why})" for name, why in self._identity.unknown.items()]
        if saved is None:
            doubts += [f"{name} (an earlier masa did not record it)" for name in now if name.startswith(_OUTSIDE)]
        else:
            self._parts, self._changing = dict(saved["parts"]), set(saved["changing"])
            changed = sorted(_changed(self._parts, now), key=lambda name: (not name.startswith(_OUTSIDE), name))
            unsure = [name for name in changed if name in self._changing or name.startswith("library ")]
            changes = changes + [f"{name} has changed" for name in changed if name not in unsure]
            changes += differences(saved["version"] or self._version, self._version, "version")
            # The objects that this process has just played with hold what their episodes left in them.
            are_played = _played_last.get(self.folder) is self._instance
            doubts += [f"{name} (it differs)" for name in unsure if name.startswith(_OUTSIDE) or not are_played]
        if changes:
            raise OtherRunError(
                f"{self.folder} holds another run: {'; '.join(changes[:3])}. Undo that to resume it. {way_out}"
            )
        if doubts and self._version is None:
            raise OtherRunError(
                f"{self.folder} may hold another run, because of {'; '.join(doubts[:3])}. If that is as it was, say so "
                f'with version="1", and change the version whenever it changes. {way_out}'
            )
