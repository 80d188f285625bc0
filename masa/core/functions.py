"""The user's own functions: what each asks for, and whether episodes that run side by side can share it."""

import contextlib
import copy
import difflib
import functools
import inspect
import re
import warnings
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from gymnasium import Env
from gymnasium.utils.env_checker import data_equivalence
from pettingzoo import AECEnv, ParallelEnv

from masa.core.purity import Purity, is_vouched_for

_CALLS_KEPT = 500
_SYNONYMS = {"observation": "obs", "previous_observation": "previous_obs"}
_SHORT = {"prev": "previous_obs", "previous": "previous_obs", "act": "action"}
# Nobody expects an observation in a parameter with one of these names, so a function might never find a violation.
_NEVER_GIVEN = ("action", "reward")


class OneAtATimeWarning(UserWarning):
    """Episodes play one at a time, which is slower, since side by side they might disturb each other."""


class MismatchError(ValueError):
    """A policy has acted otherwise than the source that it stands for."""


class SharedStateError(RuntimeError):
    """Episodes that run side by side share some state."""


_told: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


def tell_once(about: Any, message: str) -> None:
    """Say why play is slow, once for each function or environment."""
    if _told.get(id(about)) is not about:
        with contextlib.suppress(TypeError):  # not everything can be weakly referred to
            _told[id(about)] = about
        warnings.warn(message, OneAtATimeWarning, stacklevel=2)


def _meant(name: str, sources: Sequence[str]) -> str | None:
    """The source that a parameter's name comes close to, as `agent_info` and `stat` do. The last word counts most."""
    words = re.findall(r"[a-z]+", re.sub(r"(?=[A-Z])", "_", name).lower())[::-1]
    if short := [_SHORT[word] for word in words if _SHORT.get(word) in sources]:
        return short[0]
    for word in (sources[0], *words) if {sources[0], "observation"} & set(words) else words:
        if close := difflib.get_close_matches(word, [*sources, *_SYNONYMS, *_NEVER_GIVEN], 1, 0.8):
            return _SYNONYMS.get(close[0], close[0])
    return None


def _owner(function: Any) -> Any:
    """The object that holds a function's state: a bound method's, or the callable itself."""
    while isinstance(function, functools.partial):
        function = function.func
    return function.__self__ if inspect.ismethod(function) else function


def _reset_needs(owner: Any) -> list[str] | None:
    """The arguments that the `reset` of `owner` must be given, or None unless it has one that we can and may call."""
    if isinstance(owner, ParallelEnv | AECEnv | Env) or not callable(getattr(owner, "reset", None)):
        return None
    parameters = inspect.signature(owner.reset).parameters.values()
    needs = [p.name for p in parameters if p.default is p.empty and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    return needs if needs in ([], ["seed"]) else None


class UserFunction:
    """A policy, a label function or a cost function, with what to pass it, going by the names of its parameters.

    Args:
        role: Its name in messages, such as `label_fn`.
        sources: The names that it may ask for. A first parameter of another name gets the first of them.
        vouched: Whether the user has promised that it keeps no state, other than with `masa.stateless`.
    """

    def __init__(self, function: Callable[..., Any], role: str, sources: Sequence[str], vouched: bool = False) -> None:
        self.function, self.role, self._sources = function, role, sources
        self._by_place: list[str] = []
        self._by_name: dict[str, str] = {}
        try:
            parameters = list(inspect.signature(function).parameters.values())
        except ValueError:  # functions written in C, such as operator.itemgetter, may have no signature
            parameters = [inspect.Parameter(sources[0], inspect.Parameter.POSITIONAL_ONLY)]
        for index, parameter in enumerate(parameters):
            self._bind(index, parameter)
        self.needs = {*self._by_place, *self._by_name.values()}
        self._only = self._by_place[0] if len(self._by_place) == 1 and not self._by_name else None
        self.owner = _owner(function)
        self.vouched = vouched or is_vouched_for(function)
        self._reset_needs = _reset_needs(self.owner)
        self.has_reset = self._reset_needs is not None
        self.is_random = False
        """Whether the user has said that it draws random numbers of its own."""
        self.calls: list[tuple[dict[str, Any], Any]] | None = None
        """While this is a list, its first calls are recorded there."""
        self._purity: Purity | None = None

    def _bind(self, index: int, parameter: inspect.Parameter) -> None:
        name, default = _SYNONYMS.get(parameter.name, parameter.name), parameter.default
        is_open = default is parameter.empty or default is None or (isinstance(default, Mapping) and not default)
        if parameter.kind is parameter.VAR_KEYWORD or (index and parameter.kind is parameter.VAR_POSITIONAL):
            return
        if index and not is_open:
            return  # a bound value, as in `lambda obs, agent=agent: ...`
        # A policy's first parameter gets the observations whatever it is called.
        source = self._sources[0] if self.role == "policy" and not index else name
        if source not in self._sources:
            meant = _meant(name, self._sources)
            if not index and meant in (None, self._sources[0]):
                source = self._sources[0]
            elif meant is None and default is not parameter.empty:
                return
            else:
                hint = f" Did you mean {meant!r}?" if meant in self._sources else ""
                raise TypeError(
                    f"The {self.role} {self.name} has a parameter {parameter.name!r}.{hint} It can ask for "
                    f"{', '.join(self._sources)}. Rename the parameter, or bind a value with functools.partial."
                )
        if parameter.kind is parameter.KEYWORD_ONLY or len(self._by_place) < index:
            self._by_name[parameter.name] = source
        else:
            self._by_place.append(source)

    @property
    def name(self) -> str:
        named = self.function.func if isinstance(self.function, functools.partial) else self.function
        return getattr(named, "__name__", type(named).__name__)

    def arguments(self, known: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        by_name = {name: known[source] for name, source in self._by_name.items()} if self._by_name else {}
        return [known[source] for source in self._by_place], by_name

    def __call__(self, known: Mapping[str, Any]) -> Any:
        """Call it with what it asks for of `known`."""
        if self.calls is None and self._only is not None:
            return self.function(known[self._only])
        by_place, by_name = self.arguments(known)
        if self.calls is None or len(self.calls) >= _CALLS_KEPT:
            return self.function(*by_place, **by_name)
        given = {name: each if name == "env" else copy.deepcopy(each) for name, each in known.items()}
        result = self.function(*by_place, **by_name)
        self.calls.append((given, copy.deepcopy(result)))
        return result

    def answers_as_before(self) -> bool:
        """Whether it gives the same results when the recorded `calls` are made again."""
        calls, self.calls = self.calls or [], None
        return all(data_equivalence(self(known), result) for known, result in calls)

    def examine(self) -> Purity:
        """What the check finds now. It is made again whenever a name that the function reads has a new value."""
        if self._purity is None or self._purity.rebound() is not None:
            self._purity = Purity(None if self.vouched else self.function)
        return self._purity

    @property
    def pure(self) -> bool:
        """Whether episodes can share it."""
        return not self.has_reset and self.examine().doubt is None

    def reset(self, seed: int) -> None:
        """Reset its owner for an episode, with the seed if it insists on one."""
        if self._reset_needs is not None:
            self.owner.reset(**dict.fromkeys(self._reset_needs, seed))


def obstacle(functions: Iterable[UserFunction], has_instances: bool) -> tuple[UserFunction, str] | None:
    """The first of `functions` that needs episodes to play one at a time, with the reason and the way out.

    `has_instances` says whether each world is an object of its own, which a function can be given as `env`.
    """
    for function in functions:
        start = f"The {function.role} {function.name}"
        if function.has_reset:
            way_out = " Subclass Policy and keep it in `memory` to play many." * (function.role == "policy")
            return function, f"{start} has a reset(), so it keeps one episode's state.{way_out}"
        if not function.pure:
            return function, (
                f"{start} may keep state, since it {function.examine().doubt}. If its result depends on its arguments "
                "alone, mark it with @masa.stateless. To read its own world's environment, it can ask for `env`."
            )
        if "env" in function.needs and not has_instances:
            return function, f"{start} asks for `env`, and a built-in environment is one object for all its worlds."
    return None


def most_worlds(functions: Iterable[UserFunction], has_instances: bool, wanted: int) -> int:
    """`wanted`, or 1 where `functions` cannot be shared, in which case the user is told why."""
    if wanted == 1 or (found := obstacle(functions, has_instances)) is None:
        return wanted
    tell_once(found[0].owner, f"Episodes play one at a time, which is slow. {found[1]}")
    return 1


def check_constants(found: Mapping[UserFunction, Purity]) -> None:
    """Raise an error if something has changed a value that one of these functions read when it was found pure."""
    for function, purity in found.items():
        if (name := purity.rebound()) is not None:
            raise SharedStateError(
                f"The {function.role} {function.name} reads {name}, which changes as episodes play, so each would see "
                "the others' values. Put that value in the infos, or read it from `env`."
            )
