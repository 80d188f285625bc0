"""Random numbers that depend on (episode, stream, step) alone, and so not on the worlds running alongside."""

import math

import numpy as np

from masa.core.jit import inline, kernel, over_worlds

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


@inline
def _mix(x: np.uint64) -> np.uint64:
    """The SplitMix64 finaliser (Steele, Lea and Flood, 2014)."""
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))


@inline
def key_of(seed: int, stream: int, step: int) -> np.uint64:
    """For kernels: the key of one episode's draws in one stream at one step."""
    return _mix(_mix(_mix(np.uint64(seed) + _GOLDEN) + np.uint64(stream)) + np.uint64(step))


@inline
def uniform_at(key: np.uint64, index: int) -> float:
    """For kernels: draw number `index` of a key, strictly between 0 and 1."""
    bits = _mix(key + np.uint64(index + 1) * _GOLDEN)
    return (float(np.int64(bits >> np.uint64(12))) + 0.5) * 2.0**-52


@kernel
def _fill_uniform(first: int, stop: int, seeds: np.ndarray, stream: int, t: np.ndarray, out: np.ndarray) -> None:
    for w in range(first, stop):
        key = key_of(seeds[w], stream, t[w])
        for i in range(out.shape[1]):
            out[w, i] = uniform_at(key, i)


def _ziggurat() -> np.ndarray:
    """The widths of 256 strips of equal area that cover exp(-x * x / 2), from the lowest, which holds the tail."""
    area = _TAIL * math.exp(-(_TAIL**2) / 2) + math.sqrt(math.pi / 2) * math.erfc(_TAIL / math.sqrt(2))
    widths = [area / math.exp(-(_TAIL**2) / 2), _TAIL]
    while len(widths) < 256:
        widths.append(math.sqrt(-2 * math.log(area / widths[-1] + math.exp(-(widths[-1] ** 2) / 2))))
    return np.array([*widths, 0.0])


_TAIL = 3.6541528853610088
_WIDTHS = _ziggurat()
_HEIGHTS = np.exp(-(_WIDTHS**2) / 2)


@inline
def _in_a_strip(bits: np.uint64) -> tuple[int, float]:
    strip = np.int64(bits & np.uint64(255))
    return int(strip), float(np.int64(bits) >> 11) * 2.0**-52 * _WIDTHS[strip]


@kernel
def _normal_at_an_edge(bits: np.uint64) -> float:
    """The one draw in seventy that a strip's rectangle does not settle."""
    while True:
        strip, x = _in_a_strip(bits)
        if abs(x) < _WIDTHS[strip + 1]:
            return x
        while strip == 0:
            beyond, level = -math.log(uniform_at(bits, 1)) / _TAIL, -math.log(uniform_at(bits, 2))
            if beyond * beyond < 2 * level:
                return math.copysign(_TAIL + beyond, x)
            bits = _mix(bits)
        if _HEIGHTS[strip] + uniform_at(bits, 0) * (_HEIGHTS[strip + 1] - _HEIGHTS[strip]) < math.exp(-x * x / 2):
            return x
        bits = _mix(bits - _GOLDEN)


@kernel
def _fill_normal(first: int, stop: int, seeds: np.ndarray, stream: int, t: np.ndarray, out: np.ndarray) -> None:
    """The ziggurat method (Marsaglia and Tsang, 2000)."""
    for w in range(first, stop):
        key = key_of(seeds[w], stream, t[w])
        for i in range(out.shape[1]):
            bits = _mix(key + np.uint64(i + 1) * _GOLDEN)
            strip, x = _in_a_strip(bits)
            out[w, i] = x if abs(x) < _WIDTHS[strip + 1] else _normal_at_an_edge(bits)


class Draws:
    """The draws of one stream for N worlds at their current step. Each call gives new, independent numbers."""

    def __init__(self, seeds: np.ndarray, t: np.ndarray, stream: int) -> None:
        self._seeds, self._t, self._stream = seeds, t, stream

    @property
    def origin(self) -> tuple[np.ndarray, np.ndarray, int]:
        """The arguments that make these draws again in another process."""
        return self._seeds, self._t, self._stream

    def again(self) -> "Draws":
        """A copy that will give the same numbers as this one."""
        return Draws(self._seeds, self._t, self._stream)

    def part(self, rows: np.ndarray) -> "Draws":
        """A copy that will give the same numbers as this one, for the worlds where `rows` [N] is True."""
        return Draws(self._seeds[rows], self._t[rows], self._stream)

    def uniform(self, *shape: int) -> np.ndarray:
        """[N, *shape] float64, strictly between 0 and 1."""
        return self._fill(False, shape)

    def normal(self, *shape: int) -> np.ndarray:
        """[N, *shape] float32, standard normal."""
        return self._fill(True, shape)

    def _fill(self, normal: bool, shape: tuple[int, ...]) -> np.ndarray:
        worlds, size = len(self._seeds), math.prod(shape)
        out = np.empty((worlds, size), np.float32 if normal else np.float64)
        self._stream += 1
        function, nanoseconds = (_fill_normal, 3) if normal else (_fill_uniform, 2)
        over_worlds(function, worlds, nanoseconds * size, self._seeds, self._stream, self._t, out)
        return out.reshape(worlds, *shape)
