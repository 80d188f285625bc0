"""How kernels are compiled and spread over cores."""

import functools
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.extending import register_jitable

F = TypeVar("F", bound=Callable[..., Any])

# Handing work to a thread takes about 50 microseconds, so each should get many times that.
_NANOSECONDS_PER_THREAD = 300_000

# glibc hands each freed array above a threshold back to the system, so that the next step's arrays fault in page by
# page. Freeing one large block, which is never touched, raises that threshold to its size (see mallopt(3)).
np.empty(31 * 2**20, np.uint8)


def kernel(function: F) -> F:
    """Compile with Numba on first use, and cache the result on disk. Indices are not checked."""
    return cast(F, numba.njit(cache=True, nogil=True, error_model="numpy")(function))


def inline(function: F) -> F:
    """A helper of kernels that is compiled into each caller."""
    return cast(F, numba.njit(inline="always", error_model="numpy")(function))


def lean_kernel(function: F) -> F:
    """A kernel that makes no arrays. Numba then counts no references, so views such as `position[w]` are free."""
    return cast(F, numba.njit(cache=True, nogil=True, error_model="numpy", _nrt=False)(function))


def lean(function: F) -> F:
    """A helper of lean kernels, and of no others. It is typed once however often it is called."""
    return cast(F, register_jitable(forceinline=True, error_model="numpy", _nrt=False)(function))


def fusing(function: F) -> F:
    """A lean helper that may round `a * b + c` once, which halves the time of polynomials."""
    return cast(F, register_jitable(error_model="numpy", fastmath={"contract"}, _nrt=False)(function))


def over_worlds(function: Callable[..., None], worlds: int, nanoseconds: float, *arguments: Any) -> None:
    """Call the kernel `function(first, stop, *arguments)` on ranges that together cover all worlds.

    `nanoseconds` is a rough time for one world. Python threads stand in for Numba's `prange`, whose OpenMP pool
    costs time at one world and aborts a process that forks, as SuperSuit's vector envs do.
    """
    threads = int(worlds * nanoseconds / _NANOSECONDS_PER_THREAD)
    if threads < 2 or (threads := min(threads, numba.config.NUMBA_NUM_THREADS, worlds)) < 2:
        function(0, worlds, *arguments)
        return
    edges = [worlds * part // threads for part in range(threads + 1)]
    pool = _pool(os.getpid())
    others = [pool.submit(function, edges[part], edges[part + 1], *arguments) for part in range(1, threads)]
    function(0, edges[1], *arguments)
    for other in others:
        other.result()


@functools.cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One pool for each process, since threads do not survive a fork."""
    return ThreadPoolExecutor(numba.config.NUMBA_NUM_THREADS, thread_name_prefix="masa")
