"""Attacks by name."""

import pkgutil
from collections.abc import Callable
from typing import Any

from masa.core.checks import one_of, plain
from masa.wrappers import faults, gradient, noise, reward_flip, shift, takeover, threats
from masa.wrappers.spec import AttackSpec

_SPECS = [spec for module in (noise, takeover, gradient, faults, threats, shift, reward_flip) for spec in module.SPECS]
# Audits try attacks in this order: quick ones, searches, those that are fitted, and those that train the victim again.
BUILT_IN = {spec.name: spec for spec in sorted(_SPECS, key=lambda spec: (spec.on_training, spec.fit is not None))}
_REGISTERED: dict[str, AttackSpec] = {}


def register_attack(spec: AttackSpec) -> AttackSpec:
    """Let `audit`, `train_attack`, studies and the command line find an attack by its name, and return it.

    Registering a name again replaces it, as when a notebook cell is run twice. Built-in names cannot be replaced.
    """
    if not isinstance(spec, AttackSpec):
        raise TypeError(f"register_attack takes an AttackSpec, not {spec!r}.")
    if ":" in spec.name or plain(spec.name) in map(plain, ["", "none", *BUILT_IN]):
        raise ValueError(f"The name {spec.name!r} is taken, is empty or has a colon. Choose another.")
    _REGISTERED[plain(spec.name)] = spec
    return spec


def attack_specs() -> dict[str, AttackSpec]:
    """Every built-in and registered attack by its name."""
    return BUILT_IN | {spec.name: spec for spec in _REGISTERED.values()}


def find_attack(name: Any, resolve: Callable[[str], Any] = pkgutil.resolve_name) -> AttackSpec:
    """The attack of this name. `resolve` imports a `module:name`: a spec, or the `build` of one with no strength."""
    if isinstance(name, str) and ":" in name:
        found = resolve(name)
        return found if isinstance(found, AttackSpec) else AttackSpec(name, "", found)
    return name if isinstance(name, AttackSpec) else attack_specs()[one_of("attack", name, attack_specs())]
