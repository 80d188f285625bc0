"""One instance of somebody else's simulator for each world, and the record from which any of them can be restored."""

import weakref
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from masa.adapters.hosts import Hosts, Slot
from masa.core.fork import Fork
from masa.core.functions import UserFunction, check_constants
from masa.core.purity import Purity

_MOST_CALLS = 200_000


class Instance:
    """One world. It is made in the process where it runs, so it never has to pickle.

    `reset` and `step` return a frame, which is anything with the observations as an array in `obs`.
    """

    can_be_copied = copies_keep_state = False
    reset: Callable[..., Any]
    step: Callable[..., Any]

    def close(self) -> None:
        """Release whatever the instance holds."""


@dataclass(eq=False)
class _Episode:
    seed: int
    calls: list[tuple[str, tuple[Any, ...]]]
    """All that has been asked of its instance. Asking any instance the same brings it to the same state."""
    frame: Any = None


class Instances:
    """The worlds of one stack, or of one fork of it. A stack and its forks share their `hosts`.

    An instance that does not hold its world's episode, as in a fork, in a copy or after a crash, catches up when it is
    next needed. It does so by replay, from the reset or from the state that the fork was given.
    """

    def __init__(self, hosts: Hosts, name: str) -> None:
        self.hosts, self.name, self.is_fork = hosts, name, False
        self.slots: list[Slot] = []
        self.episodes: dict[int, _Episode] = {}
        self.constants: dict[UserFunction, Purity] = {}
        """The shared functions that read names, which no instance in this process may assign to."""
        self._family = weakref.WeakSet([self])

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_family": None, "constants": {}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _family=weakref.WeakSet([self]))

    @property
    def frames(self) -> list[Any]:
        """What each world last showed."""
        return [episode.frame for episode in self.episodes.values()]

    def assign(self, worlds: int, *, remote: bool, first: int = 0) -> None:
        """Give each world an instance that no other stack of the family uses, numbered from `first`."""
        taken = {slot for other in self._family if other is not self for slot in other.slots}
        slots = (Slot(remote, number) for number in range(first, first + worlds + len(taken)))
        self.use([slot for slot in slots if slot not in taken][:worlds])

    def use(self, slots: list[Slot]) -> None:
        self.slots, self.episodes = slots, {world: _Episode(0, []) for world in range(len(slots))}

    def reset(self, arguments: Mapping[int, tuple[Any, ...]]) -> None:
        """Begin an episode in each of these worlds. The first of its arguments is its seed."""
        for world, own in arguments.items():
            self.episodes[world] = self.hosts.holding[self.slots[world]] = _Episode(own[0], [])
        self.call("reset", arguments)

    def call(self, method: str, arguments: Mapping[int, tuple[Any, ...]], *, record: bool = True) -> dict[int, Any]:
        """Call a method of each of these worlds' instances. Leave `record` on unless it changes nothing."""
        episodes, holding, slots = self.episodes, self.hosts.holding, self.slots
        if behind := [world for world in arguments if holding.get(slots[world]) is not episodes[world]]:
            self._catch_up(behind)
        results = self._call(method, arguments)
        for world, own in arguments.items() if record else ():
            episode = episodes[world]
            if len(episode.calls) <= _MOST_CALLS:  # an environment in service may never reset
                episode.calls.append((method, own))
            if method in ("reset", "step"):
                episode.frame = results[world]
        return results

    def _call(self, method: str, arguments: Mapping[int, tuple[Any, ...]]) -> dict[int, Any]:
        slots, hosts = self.slots, self.hosts
        if not slots[0].remote:
            results = {}
            for world, own in arguments.items():
                results[world] = getattr(hosts.instance(slots[world].number), method)(*own)
                if self.constants and len(slots) > 1:
                    check_constants(self.constants)
            return results
        worlds = {slots[world].number: world for world in arguments}
        results = hosts.call_remote(
            method,
            {number: arguments[world] for number, world in worlds.items()},
            lambda number: f"World {worlds[number]} (seed {self.episodes[worlds[number]].seed})",
        )
        return {world: results[number] for number, world in worlds.items()}

    def _catch_up(self, worlds: list[int]) -> None:
        calls, frames = {world: self.episodes[world].calls for world in worlds}, dict[int, Any]()
        for world in worlds:
            self.hosts.holding.pop(self.slots[world], None)
        for index in range(max(map(len, calls.values()))):
            due = {world: own[index] for world, own in calls.items() if index < len(own)}
            for method in {name for name, _ in due.values()}:
                results = self._call(method, {world: own for world, (name, own) in due.items() if name == method})
                frames |= results if method in ("reset", "step") else {}
        for world in worlds:
            episode = self.episodes[world]
            if world in frames and not np.array_equal(frames[world].obs, episode.frame.obs, equal_nan=True):
                raise RuntimeError(
                    f"{self.name} does not repeat an episode from its seed, so a copy or a fork of it cannot go on. "
                    "Call reset() on the copy, or give the environment get_state() and set_state(state)."
                )
            self.hosts.holding[self.slots[world]] = episode

    def fork(self, fork: Fork, *, by_state: bool, first: int = 0, shared: bool = False) -> "Instances":
        """The fork's worlds, by the instances' own `get_state` and `set_state`, or else by replay.

        With `shared`, the one copy takes turns with its original on the same instance.
        """
        twin = Instances(self.hosts, self.name)
        twin.is_fork, twin._family, twin.constants = True, self._family, self.constants
        self._family.add(twin)
        if shared:
            twin.use(self.slots[:1])
        else:
            twin.assign(len(fork.worlds), remote=self.slots[0].remote, first=first)
        originals = fork.worlds.tolist()
        states = self.call("get_state", dict.fromkeys(originals, ()), record=False) if by_state else {}
        for world, (original, key, fresh) in enumerate(zip(originals, fork.keys.tolist(), fork.fresh, strict=True)):
            episode = self.episodes[original]
            calls = [("set_state", (states[original], key if fresh else None))] if by_state else episode.calls.copy()
            twin.episodes[world] = _Episode(episode.seed, calls, episode.frame)
        return twin

    def redraw(self, keys: np.ndarray) -> None:
        """Have each world draw its future afresh from its key [W]."""
        states = self.call("get_state", dict.fromkeys(range(len(keys)), ()), record=False)
        self.call("set_state", {world: (states[world], key) for world, key in enumerate(keys.tolist())})

    def close(self) -> None:
        if not self.is_fork:
            self.hosts.close()
