"""What a result depends on outside the study's file: users' code, their data, and policies that they bring."""

import random
import secrets
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np
import torch

import masa
from masa.core.files import file_digest, files_named
from masa.core.identity import Identity
from masa.experiments.jobs import Origins, is_reusable, key_of
from masa.experiments.sources import imported, policy_from
from masa.studies.folder import StudyFolder
from masa.wrappers.registry import BUILT_IN
from masa.wrappers.spec import AttackSpec


def seed_globals(seed: int) -> None:
    """Seed the global generators, so that what users' code draws from them does not depend on earlier jobs."""
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)


def _holds_study(folder: Path) -> bool:
    """Whether to leave a folder out of keys. A study's own folder changes with every run."""
    return StudyFolder(folder).holds_study


class Fingerprints:
    """Makes digests for jobs' keys, and lists in `origins` the files read. Paths start from the study's folder."""

    def __init__(self) -> None:
        self.origins = Origins(masa.__version__)
        self._code: dict[str, Identity] = {}
        self._this_run = secrets.token_hex()

    def _stand_in(self, identity: Identity, version: str | None) -> list[str]:
        """Return a token that no later run will match, if a part cannot be identified and there is no `version`."""
        advice = 'give its policy or environment version = "1"'
        return [] if is_reusable(identity, version, advice) else [self._this_run]

    def _keep(self, files: Mapping[Path, str]) -> list[str]:
        for file, digest in files.items():
            self.origins.data[str(file.absolute())] = digest
            if not file.is_absolute() and ".." not in file.parts:
                self.origins.files[file.as_posix()] = str(file.absolute())
        return list(files.values())

    def code(self, reference: str | None, version: str | None = None) -> str | None:
        """`module:name` with a digest of what it names, taken the first time that it is asked for."""
        if not reference or ":" not in reference:
            return reference
        if reference not in self._code:
            self.origins.modules.append(module := reference.partition(":")[0])
            self._identify(reference, imported(reference), [module])
        identity = self._code[reference]
        return " ".join([reference, identity.digest, *self._stand_in(identity, version)])

    def _identify(self, reference: str, value: Any, modules: list[str]) -> None:
        self._code[reference] = Identity({reference: value}, _holds_study, modules=modules)
        for name, path in self._code[reference].modules.items():
            package = name.split(".")[: None if path.stem == "__init__" else -1]
            self.origins.code[str(path.absolute())] = file_digest(path)
            self.origins.files[Path(*package, path.name).as_posix()] = str(path.absolute())

    def policy(self, name: str, policy: Any, version: str | None) -> str:
        """A digest of a policy that was not saved by masa, with the weights that it holds."""
        identity = Identity({name: policy}, _holds_study)
        source = name if "://" in name or Path(name).is_file() else self.code(name, version)
        return key_of(source, identity.digest, self._stand_in(identity, version))

    def shield(self, arguments: Mapping[str, Any], version: str | None) -> str:
        """A digest of a shield's arguments, with its backup and its model."""
        backup = (name := arguments.get("backup")) and self.policy(name, policy_from(name), version)
        model = self.code(arguments.get("model"), version)
        return key_of(arguments, backup, model, self.files_among(arguments, version))

    def attack(self, name: str, spec: AttackSpec, values: Mapping[str, Any], version: str | None) -> str:
        """A digest of the code of a user's attack, and of the files that its parameters name."""
        if name in BUILT_IN:
            return ""
        if ":" not in name and (name := f"registered:{name}") not in self._code:
            self._identify(name, spec, [])
            self.origins.attacks.append(cloudpickle.dumps(spec))
        return key_of(self.code(name, version), self.files_among(values, version))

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
