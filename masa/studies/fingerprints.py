"""What a result depends on outside the study's file: users' code, their data, and policies that they bring."""

import ast
import contextlib
import hashlib
import importlib.util
import io
import random
import site
import sys
import sysconfig
from collections.abc import Iterator, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np
import torch

import masa
from masa.core.batched import BatchedEnv
from masa.core.step import Step
from masa.policies.base import Policy
from masa.rollout import play
from masa.studies.attacks import Setting, canonical
from masa.studies.jobs import Origins, digest, key_of
from masa.studies.sources import make_importable
from masa.studies.store import Store

_INSTALLED = [*(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")), site.getusersitepackages()]


def _find(module: str) -> ModuleSpec | None:
    """Where a module is, without running it."""
    parent = module.rpartition(".")[0]
    if not parent:
        with contextlib.suppress(ValueError):
            return importlib.util.find_spec(module)
        return None
    above = _find(parent)
    places = above and above.submodule_search_locations
    # By its last name alone, since a namespace package would otherwise look for its parent among the imported.
    return PathFinder.find_spec(module.rpartition(".")[2], list(places)) if places else None


def _imports(tree: ast.AST, package: str) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            with contextlib.suppress(ImportError):
                base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                yield from (base, *(f"{base}.{alias.name}" for alias in node.names))


def seed_globals(seed: int) -> None:
    """For users' code that draws from the global generators, which earlier jobs have moved on."""
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)


class Fingerprints:
    """Paths are relative to the study's folder, which is the current one."""

    def __init__(self) -> None:
        self.luggage: dict[str, str] = {}
        self.origins = Origins(masa.__version__)
        self._code: dict[str, str] = {}
        self._own_modules: set[str] = set()

    def _read(self, path: Path, place: str | None, digests: dict[str, str]) -> bytes:
        content = path.read_bytes()
        digests[str(path.absolute())] = digest(content)
        if place:
            self.luggage[place] = str(path.absolute())
        return content

    def code(self, reference: str | None) -> str | None:
        """`module:name` with a digest of that module and the user's others that it imports, comments aside."""
        if not reference or ":" not in reference:
            return reference
        module = reference.partition(":")[0]
        if module not in self._code:
            make_importable()
            self.origins.modules.append(module)
            self._code[module] = key_of(self._sources(module))
        return f"{reference} {self._code[module]}"

    def _sources(self, first: str) -> dict[str, str]:
        sources, seen, waiting = {}, {""}, [first]
        while waiting:
            if (module := waiting.pop()) in seen or (top := module.partition(".")[0]) == "masa":
                continue
            seen.add(module)
            waiting.append(module.rpartition(".")[0])
            if not ((spec := _find(module)) and spec.has_location and spec.origin):
                continue
            path, is_package = Path(spec.origin), spec.submodule_search_locations is not None
            own = not any(map(path.is_relative_to, [*_INSTALLED, *site.getsitepackages()]))
            if not own and top != first.partition(".")[0]:
                continue
            package = module if is_package else module.rpartition(".")[0]
            content = self._read(
                path, Path(*package.split("."), path.name).as_posix() if own else None, self.origins.code
            )
            if own:
                self._own_modules.add(module)
            if path.suffix == ".py":
                tree = ast.parse(content, path)
                content = ast.unparse(tree).encode()
                waiting += _imports(tree, package)
            sources[module] = digest(content)
        return sources

    def attack(self, setting: Setting) -> str:
        name, values = setting.attack.name, setting.values
        if ":" in name:
            return key_of(self.code(name), values, self.files_among(values))
        # How an attacker was fitted is in the key of the job that fitted it.
        return key_of(name, canonical({key: each for key, each in values.items() if key != "attack_steps"}))

    def files(self, names: Sequence[str]) -> list[str]:
        """The digests of files, and of all that is in folders."""
        digests = []
        for path in (Path(name).expanduser() for name in names):
            if not path.exists():
                raise ValueError(f"There is no file {path} in {Path.cwd()}.")
            # A study's folder among them changes with every run, and would change every key.
            outputs = [each for each in path.rglob("*") if each.is_dir() and Store(each).holds_study]
            for file in sorted(p for p in (path, *path.rglob("*")) if p.is_file() and "__pycache__" not in p.parts):
                if any(file.is_relative_to(each) for each in outputs):
                    continue
                travels = not file.is_absolute() and ".." not in file.parts
                digests.append(digest(self._read(file, file.as_posix() if travels else None, self.origins.data)))
        return digests

    def files_among(self, value: Any) -> list[str]:
        """The digests of the files that arguments happen to name."""
        if isinstance(value, dict):
            value = [value[name] for name in sorted(value)]
        if isinstance(value, list):
            return [digest for each in value for digest in self.files_among(each)]
        with contextlib.suppress(OSError, RuntimeError):
            if isinstance(value, str) and Path(value).expanduser().is_file():
                return self.files([value])
        return []

    def weights(self, policy: Any) -> str:
        """A digest of the arrays and tensors that a policy holds or refers to, wherever it read them from."""
        arrays = hashlib.sha256()

        class Walker(cloudpickle.Pickler):
            def persistent_id(self, value: Any) -> int | None:
                if isinstance(value, torch.Tensor):
                    value = value.detach().cpu().double().numpy()
                if not isinstance(value, np.ndarray) or value.dtype.hasobject:
                    return None
                arrays.update(value.tobytes())
                return 0

        with contextlib.ExitStack() as stack:
            # Pickling by value leads through a function to the globals that it uses.
            for module in filter(None, map(sys.modules.get, self._own_modules)):
                cloudpickle.register_pickle_by_value(module)
                stack.callback(cloudpickle.unregister_pickle_by_value, module)
            with contextlib.suppress(Exception):  # such as a connection; `behaviour` is what covers those policies
                Walker(io.BytesIO()).dump(policy)
        return arrays.hexdigest()


def behaviour(policy: Policy, env: BatchedEnv) -> str:
    """A digest of all that is seen and earned in a few episodes, for a policy whose insides may be out of reach."""
    seen = hashlib.sha256()

    def watch(step: Step, _: Step | None) -> None:
        seen.update(step.obs[step.present].tobytes() + step.returns.tobytes())

    seed_globals(0)
    play(policy, env, np.arange(8 if env.batched else 2), 8 if env.batched else 1, watch)
    return seen.hexdigest()
