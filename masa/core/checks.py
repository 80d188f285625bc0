"""Checks on what users pass in, with errors that name the value and the way out."""

import difflib
import functools
import inspect
import math
import numbers
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

# What other libraries call things, where spelling alone would not lead to our name.
_ELSEWHERE = {"lr": "learning_rate", "gamma": "discount", "tau": "target_rate", "total_timesteps": "steps"}


def unknown(kind: str, name: object, known: Iterable[object]) -> str:
    """The message for a name that is not among `known`, with the nearest one."""
    names = [str(each) for each in known]
    nearest = difflib.get_close_matches(_ELSEWHERE.get(str(name), str(name)), names, n=1, cutoff=0.5)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    listed = ", ".join(names[:40]) + (", ..." if len(names) > 40 else "")
    return f"Unknown {kind} {name!r}.{hint} Known: {listed or 'none'}."


def plain(name: str) -> str:
    """A name without its case and separators, so that `ChickenMatrix` matches `chicken-matrix`."""
    return re.sub(r"[\s_.-]", "", name).casefold()


def one_of(kind: str, name: object, known: Collection[str]) -> str:
    """The entry of `known` that `name` spells, whatever its case and separators."""
    for each in known:
        if isinstance(name, str) and plain(each) == plain(name):
            return each
    raise ValueError(unknown(kind, name, known))


def known_keywords(owner: str, given: Iterable[str], known: Collection[str]) -> None:
    for name in given:
        if name not in known:
            raise TypeError(unknown(f"argument to {owner}", name, known))


def suggests_keywords(function: Callable[P, T]) -> Callable[P, T]:
    """Make a function answer an unknown keyword with the nearest one it has."""
    parameters = inspect.signature(function).parameters
    if any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
        return function
    known = [name for name in parameters if name != "self"]

    @functools.wraps(function)
    def checked(*args: P.args, **kwargs: P.kwargs) -> T:
        known_keywords(function.__qualname__.removesuffix(".__init__"), kwargs, known)
        return function(*args, **kwargs)

    return checked


def number(name: str, value: Any, low: float = -math.inf, high: float = math.inf) -> float:
    """`value` as a finite float within [low, high]."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, not {value!r}.")
    try:
        # Going through text keeps a float32 0.1 from becoming 0.10000000149.
        result = float(value if isinstance(value, numbers.Rational) else str(value))
    except OverflowError:
        result = math.inf
    if not (math.isfinite(result) and low <= result <= high):
        limits = (f", at least {low:.12g}" if low > -math.inf else "") + (
            f", at most {high:.12g}" if high < math.inf else ""
        )
        raise ValueError(f"{name} must be finite{limits}; got {value!r}.")
    return result


def count(name: str, value: Any, low: int = 1, high: float = math.inf) -> int:
    """`value` as a whole number within [low, high]. `1e6` counts as one."""
    if not number(name, value, low, high).is_integer():
        raise ValueError(f"{name} must be a whole number, not {value!r}.")
    return int(value)


def flag(name: str, value: Any) -> bool:
    if value not in (True, False):
        raise TypeError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def agent_tuple(agents: Any) -> tuple[Any, ...]:
    """One agent or several, as a tuple without repeats. A string is one agent."""
    if isinstance(agents, set | frozenset):
        return tuple(sorted(agents, key=str))
    several = isinstance(agents, Iterable) and not isinstance(agents, str)
    return tuple(dict.fromkeys(agents)) if several else (agents,)


def known_agents(agents: Any, possible: Sequence[Any]) -> tuple[Any, ...]:
    chosen = agent_tuple(agents)
    if not chosen:
        raise ValueError(f"The list of agents is empty. Choose from {list(possible)}.")
    for agent in chosen:
        if agent not in possible:
            raise ValueError(unknown("agent", agent, possible))
    return chosen


def per_agent(name: str, functions: Any, agents: Sequence[Any]) -> list[Any]:
    """One function for each agent, from a single function or a dict that leaves nobody out."""
    if isinstance(functions, Mapping):
        known_agents(functions, agents)
        if missing := [agent for agent in agents if agent not in functions]:
            raise ValueError(f"{name} has no entry for {missing}. Give one for every agent.")
    chosen = [functions[agent] if isinstance(functions, Mapping) else functions for agent in agents]
    for function in chosen:
        if not callable(function):
            raise TypeError(f"{name} must be a function, or a dict from agent to function; got {function!r}.")
    return chosen
