"""What planning hands to the run, and the run to its workers. All of it is plain data."""

import hashlib
import json
from dataclasses import dataclass, field
from typing import Any

Product = dict[str, bytes]
"""What a job makes: its archive, and the files of its policy if it trained one."""


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def key_of(*settings: Any) -> str:
    return digest(json.dumps(settings, sort_keys=True, default=repr).encode())[:20]


@dataclass
class Job:
    key: str
    """A digest of all that decides its result."""
    kind: str
    """`train`, `clean` (the unattacked and the untrained run), `fit` (an attacker) or `attack`."""
    title: str
    needs: dict[str, str]
    """The keys of the products that it takes, by their role."""
    orders: dict[str, Any]


@dataclass
class Origins:
    """What the keys took for granted, which a worker checks before it adds a result under one."""

    version: str
    modules: list[str] = field(default_factory=list)
    code: dict[str, str] = field(default_factory=dict)
    """The digest of each source file, by its path."""
    data: dict[str, str] = field(default_factory=dict)


@dataclass
class Plan:
    jobs: dict[str, Job]
    """Each after those that it needs, and a victim's together."""
    manifest: dict[str, Any]
    given: dict[str, Product]
    """The saved policies that the study brings."""
    origins: Origins
    luggage: dict[str, str]
    """What a machine with no shared disk needs: each file's place there, and its path here."""
