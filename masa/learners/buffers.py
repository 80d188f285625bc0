"""Experience: the batch that was just played, and a replay buffer of many.

Each world is one stream of rows. An episode's final observation has a row of its own, in which nobody acts, so the
next state of row i is always row i + 1.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import psutil
import torch
from torch import Tensor

from masa.learners.losses import n_step_returns
from masa.policies.networks import as_floats


class Batch(dict[str, Tensor]):
    """Tensors [T, W, ...] by name.

    Of each row's state: `obs`, `state`, `alive`, `truncated`, `running`, `t` and `recent` (the last two rewards),
    and `legal`, `memory`, `spent`, `budget_spent` and `rule_states` where the environment or the policy has them. Of
    the action taken in it: `scores` (the networks' outputs), `actions` (before clipping) and `reward`. In a task
    with images, `obs` and `state` are bytes if that loses nothing.
    """

    @classmethod
    def stacked(cls, rows: Sequence[Mapping[str, np.ndarray]], device: torch.device) -> "Batch":
        return cls({name: torch.from_numpy(np.stack([row[name] for row in rows])).to(device) for name in rows[0]})

    def of(self, name: str, indices: slice | list[int], width: int | None = None) -> Tensor:
        """[n, T, W, ...] the columns of some agents, without padding beyond `width`."""
        values = self[name][:, :, indices].movedim(2, 0)
        return values if width is None else values[..., :width]

    def having_future(self) -> Tensor:
        """[T, W, A] agents that are alive or were only cut short."""
        return self["alive"] | self["truncated"]


class _Drawn(Batch):
    """Some rows of a ring. Each name is copied when it is first read, since a learner needs only about half."""

    def __init__(self, ring: Batch, where: Tensor) -> None:
        self._ring, self._where = ring, where

    def __contains__(self, name: object) -> bool:
        return name in self._ring

    def __missing__(self, name: str) -> Tensor:
        where = self._where[:1] if name == "memory" else self._where
        rows = self._ring[name].flatten(0, 1).index_select(0, where.ravel()).unflatten(0, where.shape)
        return self.setdefault(name, as_floats(rows))


class _Part(Batch):
    """Some of a batch's sequences, as views."""

    def __init__(self, whole: Batch, sequences: slice) -> None:
        self._whole, self._sequences = whole, sequences

    def __contains__(self, name: object) -> bool:
        return name in self._whole

    def __missing__(self, name: str) -> Tensor:
        rows = self[name] = self._whole[name][:, self._sequences]
        return rows


class Sample(NamedTuple):
    """B sequences of L rows from the replay buffer, with what their n-step targets need."""

    now: Batch
    later: Batch
    """The rows that targets bootstrap from, in an order that a recurrent network can run through."""
    rows: Tensor
    """[L, B] the row of `later` for each row of `now`."""
    returns: Tensor
    """[L, B, A] the discounted rewards in between."""
    steps: Tensor
    """[L, B] how many steps those are: 0 in rows with nothing to learn from."""

    def pick(self, values: Tensor) -> Tensor:
        """[L, B, C] from values over the rows of `later`."""
        return values if len(values) == 1 else values.gather(0, self.rows[..., None].expand(-1, -1, values.shape[-1]))

    def split(self, sequences: int) -> Iterator["Sample"]:
        """Divide this sample into smaller ones of `sequences` sequences each."""
        for first in range(0, self.steps.shape[1], sequences):
            part = slice(first, first + sequences)
            yield Sample(_Part(self.now, part), _Part(self.later, part), *(each[:, part] for each in self[2:]))


def check_room(what: str, needed: float, device: torch.device, advice: str) -> None:
    """Raise if fewer than `needed` bytes are free, since the system would otherwise kill the process."""
    room = torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else psutil.virtual_memory().available
    if needed > room:
        raise ValueError(f"{what} needs {needed / 2**30:,.1f} GiB, and there is room for {room / 2**30:,.1f}. {advice}")


class Replay:
    """A ring of the latest rows of each world."""

    def __init__(self, steps: int, window: int) -> None:
        self.steps, self.window = steps, window
        self.rows = Batch()
        self.written = 0

    def reserve(self, example: Batch) -> None:
        """Allocate room for whatever `example` holds and the ring does not yet, such as floats where it has bytes."""
        length = max(-(-self.steps // example["t"].shape[1]), self.window + 1)
        # What the ring already holds is no longer free memory, so it must not be counted again.
        held = [name for name in example if name in self.rows and self.rows[name].itemsize >= example[name].itemsize]
        names = [name for name in example if name not in ("scores", "spent", *held)]
        if needed := sum(length * example[name][0].nbytes for name in names):
            check_room(f"A replay buffer of {self.steps:,} steps", needed, example["t"].device, "Lower buffer_size.")
        for name in names:
            # Rows take up memory only once they are written, and none is read before.
            ring = example[name].new_empty((length, *example[name].shape[1:]))
            if name in self.rows:
                ring[: self.written] = self.rows[name][: self.written]
            self.rows[name] = ring
        if "legal" in names:  # a mask that first appears midway leaves every earlier action legal
            self.rows["legal"].fill_(True)

    def add(self, batch: Batch) -> None:
        """Keep all rows but the last, with which the next batch starts."""
        self.reserve(batch)
        added = len(batch["t"]) - 1
        kept = torch.arange(added)[-len(self.rows["t"]) :]
        for name, ring in self.rows.items():
            ring[(self.written + kept) % len(ring)] = batch[name][kept].to(ring.dtype) if name in batch else True
        self.written += added

    def refill(self, saved: Batch, written: int) -> None:
        """Take back the rows that a checkpoint kept."""
        if written:
            self.reserve(Batch({name: rows[:1].to(self.rows["t"].device) for name, rows in saved.items()}))
        for name, rows in saved.items():
            self.rows[name][: len(rows)] = rows
        self.written = written

    @property
    def ready(self) -> bool:
        return self.written > self.window

    def sample(self, sequences: int, length: int, n_step: int, discount: float, generator: torch.Generator) -> Sample:
        size, worlds = self.rows["t"].shape
        oldest, device = max(self.written - size, 0), self.rows["t"].device
        first = torch.randint(
            oldest * worlds, (self.written - self.window + 1) * worlds, (sequences,), generator=generator
        )
        window = ((first + worlds * torch.arange(length + n_step)[:, None]) % (size * worlds)).to(device)
        now, whole = _Drawn(self.rows, window[:length]), _Drawn(self.rows, window)
        returns, steps = n_step_returns(whole["reward"][:-1], whole["t"].diff(dim=0) == 1, discount, n_step)
        index = steps + torch.arange(length, device=device)[:, None]
        if "memory" in self.rows:
            return Sample(now, whole, index, returns, steps)
        return Sample(now, _Drawn(self.rows, window.gather(0, index)), index - steps, returns, steps)
