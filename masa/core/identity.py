"""What a result depends on, read from live objects: arguments, the user's code, weights, and the files they name."""

import contextlib
import dis
import functools
import os
import re
import sys
import types
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from masa.core.description import contents
from masa.core.files import digest, file_digest, files_named, json_digest
from masa.core.sources import find_module, library_version, read_source

_CONNECTING = {"socket", "http", "urllib", "urllib3", "requests", "httpx", "grpc", "zmq", "xmlrpc"}
_SERVED = "what a server answers cannot be known"
_NAMES_NO_FILE = re.compile(r"\.(metadata|teams|budgets\.name)\b|agents$")  # though a folder may be called the same
_READING, _WRITING = "read|load", "write|save|print|dump"
_MOST_NAMES, _DEEPEST_NAME = 100, 8


class Identity:
    """The digests of the `values` that are given by name, which are the same in every process.

    Take it before anything is played, since an object counts with all that it holds. Folders for which `is_output` is
    true are left out of the files, and `modules` are taken in besides. A result may be reused if `digest` is equal and
    nothing is `unknown`.
    """

    def __init__(
        self,
        values: Mapping[str, Any],
        is_output: Callable[[Path], bool] = lambda _: False,
        modules: Iterable[str] = (),
    ) -> None:
        self.parts: dict[str, str] = {}
        """A digest for each part, under a name such as `env.wind`, `module my_env` or `file site/limit.txt`."""
        self.unknown: dict[str, str] = {}
        """The parts that cannot be identified, with the reason. Only the user's `version` can stand for them."""
        self.files: dict[Path, str] = {}
        self.modules: dict[str, Path] = {}
        self._is_output, self._version = is_output, functools.cache(library_version)
        self._seen: dict[Any, Any] = {}
        for name, value in values.items():
            self._walk(name, value)
        for module in modules:
            self._module(module)
        self.digest = json_digest(self.parts)[:20]
        self.objects = {key for key in self._seen if isinstance(key, int)}
        """The ids of all that the values hold, which mean something only while those live."""
        self._seen.clear()

    def _note(self, name: str, fact: Any) -> None:
        content = fact if isinstance(fact, bytes) else repr(fact).encode()
        self.parts[name] = digest(self.parts.get(name, "").encode() + content)[:20]

    def _walk(self, name: str, value: Any) -> None:
        if value is None or type(value) in (bool, int, float, complex, bytes):
            self._note(name, repr(value))
        elif type(value) is str or isinstance(value, os.PathLike):
            self._text(name, os.fsdecode(value))
        elif id(value) in self._seen and not isinstance(value, tuple | frozenset):
            self._note(name, value.__qualname__ if isinstance(value, type) else self._seen[id(value)][0])
        else:
            self._seen[id(value)] = name, value  # kept alive, so that its id is not used again
            try:
                self._object(name, value)
            except Exception as error:  # such as a connection or a lock, which refuse to show their state
                self.unknown[name] = f"a {type(value).__name__} cannot be read ({error})"

    def _named(self, name: str, members: Mapping[str, Any]) -> None:
        for key in sorted(members):
            if len(members) > _MOST_NAMES or name.count(".") >= _DEEPEST_NAME:
                self._walk(name, (key.encode(), members[key]))
            else:
                self._walk(f"{name}.{key}", members[key])

    def _text(self, name: str, text: str) -> None:
        self._note(name, text)
        if text.lower().startswith(("http://", "https://")):
            self.unknown[name] = _SERVED
        elif (found := re.fullmatch(r"([\w.]+):(\w+)", text)) and found[1] in sys.modules:
            self._walk(name, getattr(sys.modules[found[1]], found[2], None))
        elif (files := files_named("" if _NAMES_NO_FILE.search(name) else text, self._is_output)) is None:
            self.unknown[name] = f"{text} holds too much to read"
        else:
            self.files |= (digests := {file: file_digest(file) for file in files})
            self.parts |= {f"file {file}": each[:20] for file, each in digests.items()}

    def _object(self, name: str, value: Any) -> None:
        kind = type(value)
        if kind in (list, tuple, set, frozenset):
            self._note(name, (kind.__name__, len(value)))
            for each in sorted(value, key=repr) if isinstance(value, set | frozenset) else value:
                self._walk(name, each)
        elif kind in (dict, types.MappingProxyType):
            self._named(name, {key: each for key, each in value.items() if type(key) is str})
            self._walk(name, [pair for pair in value.items() if type(pair[0]) is not str])
        elif isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
            self._note(name, repr((value.dtype, value.shape)).encode() + value.tobytes())
        elif isinstance(value, types.ModuleType):
            if self._module(value.__name__, name):
                self._named(name, {key: each for key, each in vars(value).items() if not key.startswith("__")})
        elif isinstance(value, types.FunctionType):
            self._function(name, value)
        elif isinstance(value, type):
            self._note(name, value.__qualname__)
            if self._module(value.__module__, name):
                hidden = [
                    key for key, each in vars(value).items() if key.startswith(("__", "_abc")) and not callable(each)
                ]
                self._named(name, {key: each for key, each in vars(value).items() if key not in hidden})
                self._walk(name, value.__bases__)
        else:
            named, rest = contents(value)
            self._walk(name, (kind, *rest))
            self._named(name, named)

    def _function(self, name: str, function: types.FunctionType) -> None:
        self._note(name, function.__qualname__)
        self._named(name, {"defaults": (function.__defaults__, function.__kwdefaults__), **vars(function)})
        for variable, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # a variable that is not yet assigned
                self._walk(f"{name}.{variable}", cell.cell_contents)
        if self._module(function.__globals__.get("__name__", "__main__"), name):
            self._code(name, function.__code__, function.__globals__)

    def _code(self, name: str, code: types.CodeType, scope: dict[str, Any]) -> None:
        """Take in the bytecode that runs, since a notebook has no source file and a file may have been edited."""
        self._note(name, (code.co_code, code.co_names, code.co_varnames, code.co_argcount))
        here = Path(scope.get("__file__", "script")).absolute()
        reads, writes = (any(re.match(verbs, each) for each in code.co_names) for verbs in (_READING, _WRITING))
        if {"environ", "getenv"} & set(code.co_names):
            self._walk(name, [os.environ.get(each) for each in code.co_consts if isinstance(each, str)])
        for constant in code.co_consts:
            if isinstance(constant, types.CodeType):
                self._code(name, constant, scope)
            elif isinstance(constant, str) and re.match(r"https?://", constant):
                self._text(name, constant)
            elif isinstance(constant, str) and reads and re.fullmatch(r"([_-][\w.-]*)?\.[a-z]\w*", constant):
                self.unknown[name] = f"it puts together the name of a {constant} file"
            elif isinstance(constant, str) and re.fullmatch(r"[\w./ -]+\.\w+", constant) and (reads or not writes):
                self._text(name, constant)
                self._walk(name, [*map(file_digest, files_named(here.parent / constant) or ())])
            else:
                self._note(name, sorted(map(repr, constant)) if isinstance(constant, frozenset) else constant)
        for each in dis.get_instructions(code):
            if each.opname == "IMPORT_NAME":
                self._module(each.argval, name)
            elif each.opname in ("LOAD_GLOBAL", "LOAD_NAME") and each.argval in scope:
                self._global(f"{name}.{each.argval}", scope[each.argval], code.co_names, here)

    def _global(self, name: str, value: Any, wanted: tuple[str, ...], here: Path) -> None:
        if isinstance(value, types.ModuleType):
            if self._module(value.__name__, name) and name.count(".") < 2 * _DEEPEST_NAME:
                for key in filter(vars(value).__contains__, wanted):
                    self._global(f"{name}.{key}", vars(value)[key], wanted, here)
        # The project's own folder, as in `HERE / "map.csv"`, holds results and scripts as well as inputs.
        elif not (isinstance(value, str | Path) and value and here.is_relative_to(Path(value).absolute())):
            self._walk(name, value)

    def _module(self, module: str, user: str = "") -> bool:
        """Take in a module with all that it imports of the user's, and say whether it is the user's itself."""
        if (version := self._version(top := module.partition(".")[0])) is not None:
            self.parts |= {f"library {top}": version} if version else {}
            self.unknown |= {user: _SERVED} if user and top in _CONNECTING else {}
        elif module == "__main__":
            self.parts["module __main__"] = ""  # of a script, only the functions and classes that are reached count
        elif module and module not in self._seen:
            self._seen[module] = spec = find_module(module)
            if spec and spec.has_location and spec.origin:
                path = self.modules[module] = Path(spec.origin)
                source, imported = read_source(path, spec.parent or "")
                self._note(f"module {module}", source)
                for each in (module.rpartition(".")[0], *imported):
                    self._module(each)
        return version is None
