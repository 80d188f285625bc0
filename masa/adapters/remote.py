"""An instance of somebody else's ParallelEnv in a worker process, and its stand-in here."""

import functools
import pickle
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import cloudpickle
import numpy as np

from masa.adapters.settings import modules_behind, settings_of, single_values
from masa.adapters.workers import Maker, Workers
from masa.adapters.world import ForeignWorld
from masa.core.agent_spaces import AgentSpaces

_SHOWN = ("step", "observations", "outcome", "infos", "absent")


class Host:
    """What a worker keeps for one world."""

    world: ForeignWorld

    def __init__(self, make: Maker, layout: AgentSpaces) -> None:
        self.make, self.layout = make, layout
        self.factors: Mapping[str, Any] | None = None
        self._imported: dict[str, str] = {}

    def reset_batch(self, seed: int, options: dict[str, Any] | None, factors: Mapping[str, Any]) -> dict[str, Any]:
        if factors != self.factors:
            self.close()
            self.world, self.factors = ForeignWorld(self.make(**factors), self.layout), factors
        self.world.reset_batch(seed, options)
        return self._shown()

    def step_batch(self, actions: np.ndarray) -> dict[str, Any]:
        self.world.step_batch(actions)
        return self._shown()

    def _shown(self) -> dict[str, Any]:
        return {name: getattr(self.world, name) for name in _SHOWN} | {"_hides": self.world.hides_steps()}

    def read(self, path: tuple[str, ...]) -> list[Any]:
        """The attribute at `path` in a list, which is empty for a method or an environment: those stay here."""
        value = functools.reduce(getattr, path, self.world)
        return [] if callable(value) or hasattr(value, "step") else [value]

    def run(self, path: tuple[str, ...], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        method: Any = functools.reduce(getattr, path, self.world)
        return method(*args, **kwargs)

    def consult(self, reader: int, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        return self.make.readers[reader](*args, **kwargs)

    def settings(self) -> dict[str, Any]:
        return settings_of(modules_behind(self.world.env))

    def remember_imports(self, modules: set[str]) -> None:
        self._imported = single_values(settings_of(modules))

    def constants(self, modules: set[str]) -> dict[str, str]:
        """The values in these modules that making and resetting the environment have left as they were imported."""
        return dict(self._imported.items() & single_values(settings_of(modules)).items())

    def pickled(self) -> bytes:
        return cloudpickle.dumps(self.world)

    def close(self) -> None:
        if self.factors is not None:
            self.factors = None
            self.world.env.close()


class _Remote:
    """An object in a worker. Reading an attribute fetches it, calling a method runs it there, and setting fails."""

    __slots__ = ("_ask", "_known", "_path")

    def __init__(self, ask: Callable[..., Any], path: tuple[str, ...]) -> None:
        self._ask, self._path = ask, path
        self._known: dict[str, _Remote] = {}

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        if name not in self._known:
            if found := self._ask("read", (*self._path, name)):
                return found[0]
            self._known[name] = _Remote(self._ask, (*self._path, name))
        return self._known[name]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._ask("run", self._path, args, kwargs)


class RemoteWorld(ForeignWorld):
    """Holds what its `Host` last showed. A copy of it is the instance itself, brought into this process."""

    _hides = False

    def __init__(self, workers: Workers, index: int) -> None:
        def ask(method: str, *arguments: Any) -> Any:
            return workers.call(method, {index: arguments})[index]

        self._ask, self.env = ask, _Remote(ask, ("env",))
        self._behind = self._unread = False

    def __reduce__(self) -> tuple[Any, ...]:
        return pickle.loads, (self._ask("pickled"),)

    def hides_steps(self) -> bool:
        return self._hides

    def consult(self, reader: int, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """What one of `Maker.readers` returns in this world's process."""
        return self._ask("consult", reader, args, kwargs)

    def picture(self) -> np.ndarray | None:
        return self._ask("run", ("picture",), (), {})
