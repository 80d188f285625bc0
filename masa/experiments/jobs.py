"""The units of work, and what they give. All of it is plain data, which any process can run or store."""

import warnings
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from masa.core.files import json_digest

if TYPE_CHECKING:
    import pandas as pd

    from masa.core.identity import Identity


MOST_JOBS, MOST_EPISODES, MOST_ATTACK_STEPS, MOST_EFFORT = 100_000, 1_000_000, 1e10, 10**9


def key_of(*settings: Any) -> str:
    return json_digest(settings)[:20]


def is_reusable(identity: "Identity", version: str | None, advice: str) -> bool:
    """Whether all of it is identified, or the user's `version` stands for the rest. If not, the user is told."""
    if version is not None or not identity.unknown:
        return True
    name, reason = next(iter(identity.unknown.items()))
    warnings.warn(
        f"The results that depend on {name} are not reused, since {reason}. To reuse them, {advice}, and change that "
        "whenever it changes.",
        stacklevel=2,
    )
    return False


@dataclass
class Job:
    key: str
    """A digest of all that decides its result."""
    kind: str
    """`train` (a victim), `fit` (an attacker), or a trial: `clean` or `attack`."""
    title: str
    needs: dict[str, str]
    """The keys of the results that it takes, by their role."""
    parameters: dict[str, Any]
    batch: str = ""
    """Trials that share this differ only in strength, and can be played as one wide batch."""


@dataclass
class Result:
    record: dict[str, Any]
    tables: dict[str, "pd.DataFrame"] = field(default_factory=dict)
    files: dict[str, bytes] = field(default_factory=dict)
    """The saved files of the victim or the adversary that the job trained."""
    arrays: dict[str, Any] = field(default_factory=dict)
    """The steps of the counterexamples that a trial kept."""

    @property
    def episodes(self) -> "pd.DataFrame":
        return self.tables["clean" if "clean" in self.tables else "episodes"]


@dataclass
class Origins:
    """The user's code and data that jobs' keys were made from. A worker checks them before it does a job."""

    version: str
    modules: list[str] = field(default_factory=list)
    code: dict[str, str] = field(default_factory=dict)
    """The digest of each source file, by its path."""
    data: dict[str, str] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)
    """What a machine with no shared disk needs: each file's place there, and its path here."""
    attacks: list[bytes] = field(default_factory=list)
    """The specs that were registered by name, pickled."""
