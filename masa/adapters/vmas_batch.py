"""One VMAS environment, with random generators of its own and worlds that can be copied row by row."""

import contextlib
import inspect
import random
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from masa.core.seeds import global_generators, restore_generators

Path = tuple[Any, ...]
"""The attribute names, keys and indices that lead from an environment to one of its values."""


def _seed(seed: int) -> None:
    """What VMAS does with a seed, except that torch's generators on other devices are left alone."""
    torch.default_generator.manual_seed(seed)
    np.random.seed(seed % 2**32)
    random.seed(seed)


def _parts(holder: Any) -> Any:
    """What a container or a plain object holds, in a form that can be indexed. None for anything else."""
    if isinstance(holder, dict | list | tuple):
        return holder
    is_opaque = isinstance(holder, torch.Tensor) or inspect.isroutine(holder) or inspect.isclass(holder)
    return None if is_opaque or inspect.ismodule(holder) else getattr(holder, "__dict__", None)


class _Contacts:
    """Makes the answer of `world.collides` each world's own.

    VMAS says yes if the two shapes are near in any world of the batch, and scenarios then charge every world in which
    `get_distance` is small. A near miss would so be charged or not, according to what happens in other episodes.
    """

    def __init__(self, world: Any) -> None:
        self._collides, self._get_distance, self._pair = world.collides, world.get_distance, None
        world.collides, world.get_distance = self.collides, self.get_distance

    def collides(self, a: Any, b: Any) -> bool:
        self._pair = {a, b} if self._collides(a, b) else None  # type: ignore[assignment]
        return self._pair is not None

    def get_distance(self, entity_a: Any, entity_b: Any, env_index: int | None = None) -> torch.Tensor:
        pair, distance = self._pair, self._get_distance(entity_a, entity_b, env_index)
        self._pair = None
        if pair != {entity_a, entity_b} or env_index is not None:
            return distance
        reach = entity_a.shape.circumscribed_radius() + entity_b.shape.circumscribed_radius()
        apart = torch.linalg.vector_norm(entity_a.state.pos - entity_b.state.pos, dim=-1)
        return distance.where(apart <= reach, np.inf)


class _DrawsByRow(TorchFunctionMode):
    """While it is entered, each row of a tensor that is filled at random is drawn from its own world's seed."""

    def __init__(self, seeds: list[int]) -> None:
        self._generators, self.draws = [torch.Generator().manual_seed(seed) for seed in seeds], 0

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is not torch.Tensor.uniform_ or args[0].shape[:1] != (len(self._generators),):
            return function(*args, **kwargs or {})
        for row, generator in zip(args[0].split(1), self._generators, strict=True):
            function(row, *args[1:], **kwargs or {}, generator=generator)
        self.draws += 1
        return args[0]


class Batch:
    """The environment that `make(num_envs=worlds)` returns. Using it leaves every global generator as it was."""

    def __init__(self, make: Callable[..., Any], worlds: int) -> None:
        from vmas.simulator.environment import Environment

        self.worlds, self.generators = worlds, global_generators()
        self.drew = False
        """Whether anything has been drawn after a reset."""
        shared = list(Environment.vmas_random_state)  # which all VMAS environments of a process draw from
        with self._own_generators():
            _seed(0)
            Environment.vmas_random_state[:] = torch.get_rng_state(), np.random.get_state(), random.getstate()
            try:
                env = self.env = make(num_envs=worlds)
            finally:
                Environment.vmas_random_state[:] = shared
        if not isinstance(env, Environment) or env.num_envs != worlds or env.device.type != "cpu":
            raise TypeError(
                f"A function that takes num_envs must return vmas.make_env(scenario, num_envs, ...), on the CPU and "
                f"with no wrapper; got {env!r}."
            )
        env.dict_spaces, env.terminated_truncated, env.grad_enabled = False, True, False
        self._contacts = _Contacts(env.world)

    @contextlib.contextmanager
    def _own_generators(self) -> Iterator[None]:
        others = global_generators()
        restore_generators(self.generators)
        try:
            with torch.no_grad():
                yield
        finally:
            self.generators = global_generators()
            restore_generators(others)

    def seed(self, seed: int) -> None:
        with self._own_generators():
            _seed(seed)

    def reset(self, seeds: dict[int, int]) -> None:
        """Give each of these worlds the start that its seed gives an environment of one world."""
        with self._own_generators():
            for world, seed in seeds.items():
                _seed(seed)
                self.env.scenario.env_reset_world_at(None if self.worlds == 1 else world)
                self.env.steps[world] = 0

    def reset_together(self, seeds: list[int]) -> int | None:
        """Reset all worlds in one go. Returns the number of draws, or None if one could not be made row by row."""
        before = self.generators
        with self._own_generators(), _DrawsByRow(seeds) as mode:
            self.env.scenario.env_reset_world_at(None)
        return mode.draws if self.generators == before else None

    def call(self, method: str, *arguments: Any) -> Any:
        """Call a method without the decorator that gives it the generators which all VMAS environments share."""
        before = self.generators
        with self._own_generators():
            result = inspect.unwrap(getattr(type(self.env), method))(self.env, *arguments)
        self.drew |= self.generators != before
        return result

    def _places(self) -> Iterator[tuple[Path, Any, Any, Any]]:
        """Each value with its shortest path, what holds it and its key there. An object met again is its first path."""
        seen, queue = {id(self.env): Path()}, deque([(Path(), vars(self.env))])
        while queue:
            start, holder = queue.popleft()
            for key, value in holder.items() if isinstance(holder, dict) else enumerate(holder):
                path = (*start, getattr(key, "name", key))  # entities serve as keys
                if (parts := _parts(value)) is None:
                    yield path, holder, key, value
                elif id(value) in seen and not isinstance(value, tuple):
                    yield path, holder, key, seen[id(value)]
                else:
                    seen[id(value)] = path
                    queue.append((path, parts))

    def values(self) -> dict[Path, Any]:
        return {path: value for path, _, _, value in self._places()}

    def tensors(self, constants: set[Path]) -> dict[Path, torch.Tensor]:
        """The tensors with a row for each world, not copied. Those at `constants` may only seem to have that."""
        found = {path: each for path, each in self.values().items() if isinstance(each, torch.Tensor)}
        return {path: found[path] for path in found.keys() - constants if found[path].shape[:1] == (self.worlds,)}

    def load(self, tensors: dict[Path, torch.Tensor], rows: np.ndarray, generators: dict[str, Any]) -> None:
        """Make each world a copy of one of the `rows` [W] of another batch's `tensors`."""
        self.generators, index = generators, torch.tensor(rows)
        copies = {id(each): each[index] for each in tensors.values()}  # a tensor that has two names stays one
        places = {path: (holder, key) for path, holder, key, _ in self._places()}
        holders = {path[:-1]: holder for path, (holder, _) in places.items()}
        for path, tensor in tensors.items():
            # Steps add attributes to objects. A whole container that only a step makes is its working space.
            holder, key = places.get(path) or (holders.get(path[:-1], {}), path[-1])
            holder[key] = copies[id(tensor)]

    def overwrite(self, worlds: np.ndarray, tensors: dict[Path, torch.Tensor], rows: Any, constants: set[Path]) -> None:
        """Copy the `rows` of `tensors` into these `worlds`, and leave the others as they are."""
        target, source = torch.tensor(worlds), torch.tensor(rows)
        for path, own in self.tensors(constants).items():
            if path in tensors and tensors[path].shape[1:] == own.shape[1:]:
                own[target] = tensors[path][source].to(own.dtype)

    def constants(self, other: "Batch") -> set[Path]:
        """The tensors whose shape is the same in a batch of another width."""
        shapes = {path: each.shape for path, each in other.values().items() if isinstance(each, torch.Tensor)}
        return {path for path, each in self.values().items() if getattr(each, "shape", 0) == shapes.get(path)}

    def shared_state(self, held: list[dict[Path, Any]], constants: set[Path]) -> Path | None:
        """A value that has no row for each world, and yet differs among these `values` of another batch."""
        for path in sorted(self.values().keys() - self.tensors(constants).keys(), key=repr):
            found = [values[path] for values in held if values.get(path) is not None]
            if not all(each is found[0] or callable(each) or np.array_equal(each, found[0]) for each in found):
                return path
        return None
