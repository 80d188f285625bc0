"""One agent's observations, between their own form and a flat vector."""

import copy
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

Path = tuple[Any, ...]
_LEAST_SIDE, _LEAST_SIDE_WITHOUT_CHANNELS = 5, 16


def leaves(space: spaces.Space, path: Path = ()) -> Iterator[tuple[Path, spaces.Space]]:
    """The parts of a space that are neither Dict nor Tuple, with the keys that lead to each."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, part in space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces):
            yield from leaves(part, (*path, key))
    else:
        yield path, space


def value_at(value: Any, path: Path) -> Any:
    for key in path:
        value = value[key]
    return value


def _with_value(container: Any, path: Path, value: Any) -> Any:
    """A copy of `container` with `value` at `path`."""
    if not path:
        return value
    changed = list(container) if isinstance(container, tuple) else copy.copy(container)
    changed[path[0]] = _with_value(container[path[0]], path[1:], value)
    return tuple(changed) if isinstance(container, tuple) else changed


def _is_mask(path: Path) -> bool:
    return any(str(key).lower().endswith(("mask", "masks")) for key in path)


def _is_measurement(path: Path, space: spaces.Space) -> bool:
    """Whether attacks may move this part: a numeric Box that is not a mask."""
    return isinstance(space, spaces.Box) and space.dtype != np.bool_ and not _is_mask(path)


class Image(NamedTuple):
    """Where an image lies in a flat vector. The axes before and after its two sides are channels, or frames."""

    start: int
    leading: int
    height: int
    width: int
    trailing: int

    @property
    def stop(self) -> int:
        return self.start + math.prod(self[1:])

    def pixels(self, vectors: Any) -> Any:
        """A view [..., leading, height, width, trailing] of flat vectors [..., D]."""
        return vectors[..., self.start : self.stop].reshape(*vectors.shape[:-1], *self[1:])


def _images(start: int, shape: tuple[int, ...]) -> list[Image]:
    """The image in an array of this shape, if any. Its sides are the two neighbouring axes that are most alike.

    Only the shape counts, since attacks change a space's type and bounds. A small array of two axes is a table.
    """
    least = _LEAST_SIDE if len(shape) > 2 else _LEAST_SIDE_WITHOUT_CHANNELS
    readings = [
        Image(start, math.prod(shape[:axis]), shape[axis], shape[axis + 1], math.prod(shape[axis + 2 :]))
        for axis in range(len(shape) - 1)
        if min(shape[axis : axis + 2]) >= least and all(shape)
    ]
    return sorted(readings, key=lambda each: abs(math.log(each.height / each.width)))[:1]


def widened(space: spaces.Space, *, bounded: bool, path: Path = ()) -> spaces.Space:
    """The space of perturbed observations: fractional and, unless `bounded`, without limits."""
    if isinstance(space, spaces.Dict):
        return spaces.Dict([(key, widened(part, bounded=bounded, path=(*path, key))) for key, part in space.items()])
    if isinstance(space, spaces.Tuple):
        return spaces.Tuple([widened(part, bounded=bounded, path=path) for part in space.spaces])
    if not (isinstance(space, spaces.Box) and _is_measurement(path, space)):
        return space
    dtype: Any = space.dtype if np.issubdtype(space.dtype, np.floating) else np.result_type(space.dtype, np.float32)
    if not bounded:
        return spaces.Box(-np.inf, np.inf, space.shape, dtype)
    return space if dtype == space.dtype else spaces.Box(space.low.astype(dtype), space.high.astype(dtype), dtype=dtype)


class ObservationCodec:
    """Flattens as `gymnasium.spaces.flatten` does. Text, graphs and sequences take no room in the vector."""

    def __init__(self, agent: Any, space: spaces.Space) -> None:
        if not isinstance(space, spaces.Space):  # it would take no room, and leave a learner blind
            raise TypeError(f"The observation space of {agent!r} must be one of gymnasium.spaces, not {space!r}.")
        self.agent, self.space = agent, space
        self.size = 0
        self._parts: list[tuple[Path, Any, slice]] = []
        self.left_out: list[str] = []
        """The names of the parts that are not in the vector."""
        self.immovable: list[str] = []
        """The names of the parts, other than an action mask, that attacks leave as they are."""
        for path, part in leaves(space):
            name = f"observation{''.join(f'[{key!r}]' for key in path)} ({type(part).__name__})"
            if not (_is_measurement(path, part) or "action_mask" in path):
                self.immovable.append(name)
            if isinstance(part, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
                width = spaces.flatdim(part)
                self._parts.append((path, part, slice(self.size, self.size + width)))
                self.size += width
            else:
                self.left_out.append(name)
        self._measurements = [part for part in self._parts if _is_measurement(*part[:2])]
        self.images = tuple(
            image
            for path, part, where in self._parts
            if isinstance(part, spaces.Box | spaces.MultiBinary) and not _is_mask(path)
            for image in _images(where.start, part.shape)
        )
        self.dtype = np.result_type(np.float32, *(part.dtype for _, part, _ in self._measurements))
        self.is_vector = isinstance(space, spaces.Box) and len(space.shape) == 1
        self.low, self.high = np.zeros(self.size), np.zeros(self.size)
        for _, part, where in self._measurements:
            self.low[where], self.high[where] = part.low.ravel(), part.high.ravel()

    def require_flat(self, reader: str, error: type[Exception] = ValueError) -> None:
        """Refuse a `reader` of flat observations that would be blind to a part of them."""
        if self.left_out:
            raise error(
                f"{reader} reads observations as flat vectors, which cannot hold {', '.join(self.left_out)} of "
                f"{self.agent!r}. Wrap the environment to turn that into a Box or to drop it. A policy that is a "
                "function gets every part."
            )

    def encode(self, observation: Any, out: np.ndarray) -> None:
        """Write `observation` into the start of `out`."""
        if self.is_vector and type(observation) is np.ndarray and observation.shape == (self.size,):
            out[: self.size] = observation
            return
        try:
            for path, part, where in self._parts:
                value = value_at(observation, path)
                flat = np.asarray(value).ravel() if isinstance(part, spaces.Box) else spaces.flatten(part, value)
                if len(flat) != where.stop - where.start:
                    raise ValueError(f"it has {len(flat)} values in place of {where.stop - where.start}")
                out[where] = flat
        except (ValueError, TypeError, LookupError) as error:
            raise ValueError(
                f"The observation of {self.agent!r} does not fit its space {self.space} ({error}): {observation!r}"
            ) from error

    def decode(self, vector: np.ndarray) -> Any:
        """A new observation from a vector that holds all of it."""
        if self.is_vector:
            return vector[: self.size].astype(self.space.dtype)
        if isinstance(self.space, spaces.Box):
            return vector[: self.size].astype(self.space.dtype).reshape(self.space.shape)
        return spaces.unflatten(self.space, vector[: self.size])

    def patch(self, observation: Any, vector: np.ndarray) -> Any:
        """A copy of `observation` whose measurements come from `vector`. Its other parts are the same objects."""
        if self.is_vector and self._measurements:
            return self.decode(vector)
        for path, part, where in self._measurements:
            observation = _with_value(observation, path, vector[where].astype(part.dtype).reshape(part.shape))
        return observation
