"""How kernels are compiled and spread over cores."""

import contextlib
import functools
import itertools
import logging
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core import event
from numba.extending import register_jitable

F = TypeVar("F", bound=Callable[..., Any])

# Handing work to a thread takes about 50 microseconds, so each should get many times that.
_NANOSECONDS_PER_THREAD = 300_000

# Numba's private switch for reference counting. With it on, a step of 4,096 spread worlds takes 6.4 ms, not 0.4.
_UNCOUNTED = {"_nrt": False}

# glibc hands each freed array above a threshold back to the system, so that the next step's arrays fault in page by
# page. Freeing one large block, which is never touched, raises that threshold to its size (see mallopt(3)).
np.empty(31 * 2**20, np.uint8)


class _Notice(event.Listener):
    """Says once why the first use is slow. Kernels that come from the cache raise no event."""

    given = False

    def on_start(self, happening: Any) -> None:
        if not self.given and happening.data["dispatcher"].py_func.__module__.startswith("masa."):
            self.given = True
            logging.getLogger("masa").warning("Compiling masa's kernels for their first use. This takes some seconds.")

    def on_end(self, happening: Any) -> None:
        pass


event.register("numba:compile", _Notice())


def _compiled(function: F, **options: Any) -> F:
    compiled = numba.njit(nogil=True, error_model="numpy", **options)(function)
    # Where neither the installation nor the user's cache folder can be written to, each process compiles for itself.
    with contextlib.suppress(RuntimeError):
        compiled.enable_caching()
    return cast(F, compiled)


def kernel(function: F) -> F:
    """Compile with Numba on first use, and cache the result on disk. Indices are not checked."""
    return _compiled(function)


def inline(function: F) -> F:
    """A helper of kernels that is compiled into each caller."""
    return cast(F, numba.njit(inline="always", error_model="numpy")(function))


def lean_kernel(function: F) -> F:
    """A kernel that makes no arrays. Numba then counts no references, so views such as `position[w]` are free."""
    return _compiled(function, **_UNCOUNTED)


def lean(function: F) -> F:
    """A helper of lean kernels, and of no others. It is typed once however often it is called."""
    return cast(F, register_jitable(forceinline=True, error_model="numpy", **_UNCOUNTED)(function))


def fusing(function: F) -> F:
    """A lean helper that may round `a * b + c` once, which halves the time of polynomials."""
    return cast(F, register_jitable(error_model="numpy", fastmath={"contract"}, **_UNCOUNTED)(function))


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
    together(*(functools.partial(function, *ends, *arguments) for ends in itertools.pairwise(edges)))


def together(first: Callable[[], Any], *others: Callable[[], Any]) -> list[Any]:
    """The results of independent jobs, on any free cores. The caller does the first, and those that find none."""
    if numba.config.NUMBA_NUM_THREADS == 1:
        return [job() for job in (first, *others)]
    offers = [_pool(os.getpid()).submit(job) for job in others]
    try:
        results = [first()]
        done_here = {offer: job() for job, offer in zip(others, offers, strict=True) if offer.cancel()}
    finally:
        for offer in offers:
            if not offer.cancel():
                offer.exception()  # nothing may still be writing when an error is raised
    return results + [done_here[offer] if offer in done_here else offer.result() for offer in offers]


@functools.cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One pool for each process, since threads do not survive a fork."""
    return ThreadPoolExecutor(numba.config.NUMBA_NUM_THREADS - 1, thread_name_prefix="masa")
