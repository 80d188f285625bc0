"""Copying chosen worlds in mid-episode, to play on from there."""

from typing import Any

import numpy as np

from masa.core.seeds import branch_keys
from masa.core.step import Step, some


class Fork:
    """A request for N worlds, each a copy of one of the W that `step` shows. Every layer of a stack gets the same one.

    A copy on branch 0 keeps its original's key, and so repeats its future. Any other branch has a key of its own.
    """

    def __init__(self, step: Step, worlds: Any = None, branches: Any = 0) -> None:
        chosen, branches = np.arange(len(step.t)) if worlds is None else np.asarray(worlds), np.asarray(branches)
        if chosen.ndim != 1 or chosen.dtype.kind not in "iu" or not len(chosen):
            raise ValueError(f"worlds must be a list of world numbers that is not empty; got {worlds!r}.")
        if chosen.min() < 0 or chosen.max() >= len(step.t):
            raise ValueError(f"worlds must lie from 0 to {len(step.t) - 1}; got {worlds!r}.")
        if branches.dtype.kind not in "iu" or branches.shape not in ((), chosen.shape) or branches.min() < 0:
            raise ValueError(f"branches must be a whole number from 0, or one for each copy; got {branches!r}.")
        self.worlds = chosen
        """[N] the original of each copy."""
        self.fresh = (branches != 0) & step.running[chosen]
        """[N] the copies that draw another future than their originals. A world that has ended has none to draw."""
        keys = step.keys[chosen]
        self.keys = np.where(self.fresh, branch_keys(keys, branches), keys) if some(self.fresh) else keys
        """[N] what each copy's draws follow from."""
        self._shared: dict[int, tuple[Any, np.ndarray]] = {}

    def take(self, state: Any) -> Any:
        """The copies' rows, in new arrays, of an array [W, ...] or of a dict or tuple of those. None stays None."""
        if isinstance(state, dict):
            return {name: self.take(part) for name, part in state.items()}
        if isinstance(state, tuple):
            return getattr(state, "_make", tuple)(map(self.take, state))
        return None if state is None else state.take(self.worlds, axis=0)

    def step(self, step: Step) -> Step:
        """`step` as the copies show it. An array that several layers' steps share is copied once."""
        changes = {"keys": self.keys}
        for name, value in vars(step).items():
            if isinstance(value, np.ndarray) and name != "keys":
                if id(value) not in self._shared:
                    self._shared[id(value)] = value, self.take(value)  # the original is kept so that its id stays taken
                changes[name] = self._shared[id(value)][1]
        return step.replace(**changes)
