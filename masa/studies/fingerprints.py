"""What a result depends on outside the study's file: users' code, their data, and policies that they bring."""

import random
import secrets
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

import masa
from masa.core.files import file_digest, files_named
from masa.core.identity import Identity
from masa.studies.attacks import Setting, canonical
from masa.studies.jobs import Origins, key_of
from masa.studies.sources import imported
from masa.studies.store import Store


def seed_globals(seed: int) -> None:
    """For users' code that draws from the global generators, which earlier jobs have moved on."""
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)


def _holds_study(folder: Path) -> bool:
    """A study's folder changes with every run, and would change every key."""
    return Store(folder).holds_study


class Fingerprints:
    """The parts of keys, and the files that workers need. Paths are relative to the current folder, the study's."""

    def __init__(self) -> None:
        self.luggage: dict[str, str] = {}
        self.origins = Origins(masa.__version__)
        self._code: dict[str, Identity] = {}
        self._this_run = secrets.token_hex()

    def _stand_in(self, identity: Identity, version: str | None) -> list[str]:
        """What stands in a key for the parts that cannot be identified: the user's word, or else nothing lasting."""
        if version is not None or not identity.unknown:
            return []
        name, reason = next(iter(identity.unknown.items()))
        warnings.warn(
            f"The results that depend on {name} are not reused, since {reason}. To reuse them, give its policy or "
            'environment version = "1", and change that whenever it changes.',
            stacklevel=2,
        )
        return [self._this_run]

    def _keep(self, files: Mapping[Path, str]) -> list[str]:
        for file, digest in files.items():
            self.origins.data[str(file.absolute())] = digest
            if not file.is_absolute() and ".." not in file.parts:
                self.luggage[file.as_posix()] = str(file.absolute())
        return list(files.values())

    def code(self, reference: str | None, version: str | None = None) -> str | None:
        """`module:name` with a digest of what it names, taken the first time that it is asked for."""
        if not reference or ":" not in reference:
            return reference
        if reference not in self._code:
            self.origins.modules.append(module := reference.partition(":")[0])
            self._code[reference] = Identity({reference: imported(reference)}, _holds_study, modules=[module])
            for name, path in self._code[reference].modules.items():
                package = name.split(".")[: None if path.stem == "__init__" else -1]
                self.origins.code[str(path.absolute())] = file_digest(path)
                self.luggage[Path(*package, path.name).as_posix()] = str(path.absolute())
        identity = self._code[reference]
        return " ".join([reference, identity.digest, *self._stand_in(identity, version)])

    def policy(self, name: str, policy: Any, version: str | None) -> str:
        """A digest of a policy that was not saved by masa, with the weights that it holds."""
        identity = Identity({name: policy}, _holds_study)
        source = name if "://" in name else self.code(name, version)
        return key_of(source, identity.digest, self._stand_in(identity, version))

    def attack(self, setting: Setting) -> str:
        name, values = setting.attack.name, setting.values
        if ":" in name:
            return key_of(self.code(name), values, self.files_among(values))
        # How an attacker was fitted is in the key of the job that fitted it.
        return key_of(name, canonical({key: each for key, each in values.items() if key != "attack_steps"}))

    def files(self, names: Sequence[str]) -> list[str]:
        """The digests of files, and of all that is in folders."""
        for path in (Path(name).expanduser() for name in names):
            if not path.exists():
                raise ValueError(f"There is no file {path} in {Path.cwd()}.")
        found = [file for name in names for file in files_named(name, _holds_study, limited=False) or ()]
        return self._keep({file: file_digest(file) for file in found})

    def files_among(self, arguments: Mapping[str, Any], version: str | None = None) -> list[str]:
        """The digests of the files and folders that arguments name."""
        identity = Identity({name: arguments[name] for name in sorted(arguments)}, _holds_study)
        return self._keep(identity.files) + self._stand_in(identity, version)
