"""The real SMAC (Samvelyan et al., 2019) and SMACv2 (Ellis et al., 2023), for people who own StarCraft II."""

import functools
import inspect
import os
import pkgutil
from collections.abc import Mapping
from importlib import metadata
from typing import Any, ClassVar

import numpy as np

from masa.adapters.engine import EngineSimulator, Frame
from masa.core.checks import count, flag, known_keywords, one_of
from masa.core.labels import LabelTable
from masa.core.simulator import Outcome
from masa.envs.combat.army import Army, army_layout, usual_losses
from masa.envs.combat.maps import SmacMap
from masa.envs.combat.races import DrawnArmies
from masa.envs.combat.simulator import MOST_UNITS
from masa.envs.parts import episode_length, unbounded
from masa.envs.pymarl.game import LABELS, GameEngine, open_game

_RACES = {f"10gen_{each.race}": each.kinds for each in DrawnArmies.__subclasses__()}
_PLANS = {each.plan.name: each.plan for each in SmacMap.__subclasses__()}


def _allow_old_messages() -> None:
    """From version 4, protobuf loads the game's messages only in pure Python. Workers inherit the choice."""
    protobuf = next(iter(metadata.distributions(name="protobuf")), None)
    if protobuf and int(protobuf.version.partition(".")[0]) >= 4:
        os.environ.setdefault("PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION", "python")


class StarCraft(Army, EngineSimulator):
    """A game for each world, each in a worker process that takes the game with it when it ends."""

    alone, repeatable = True, False
    statistics = ("won", "completed")
    stale_label = "interrupted"
    _package: ClassVar[str]
    _maker: ClassVar[str]

    def __init__(
        self, arguments: dict[str, Any], max_cycles: int | None, restart_as_loss: bool, render_mode: str | None
    ) -> None:
        known = inspect.signature(pkgutil.resolve_name(f"{self._package}.env:StarCraft2Env")).parameters
        known_keywords(self._package, arguments, [*known, *inspect.signature(type(self)).parameters])
        if arguments.get("seed") is not None:
            raise ValueError("Every world would play the same seed. Give it to reset, evaluate or train instead.")
        maker = f"{self._package}.env:{self._maker}"
        sizes = open_game(maker, arguments)
        self.max_cycles = episode_length("max_cycles", sizes.limit if max_cycles is None else max_cycles)
        plan = _PLANS.get(f"combat_{arguments['map_name'].lower()}")
        self._losses, self._steps = (plan.losses, plan.steps) if plan else (usual_losses(sizes.agents), None)
        self._masks = np.ones((sizes.agents, sizes.actions), np.int8)
        super().__init__(
            self._package,
            army_layout(self._masks, sizes.obs_shape[0], np.inf),
            unbounded(*sizes.state_shape),
            functools.partial(GameEngine, maker, arguments, self.max_cycles, flag("restart_as_loss", restart_as_loss)),
            horizon=self.max_cycles,
            label_table=LabelTable.of_bits(LABELS),
            factors={},
            render_mode=render_mode,
        )

    def _step(self, actions: np.ndarray, running: np.ndarray) -> Outcome:
        self._refuse_illegal(actions, running)
        return super()._step(actions, running)

    def _outcome(self, frames: Mapping[int, Frame]) -> Outcome:
        outcome = super()._outcome(frames)
        assert outcome.legal is not None
        self._masks[:] = outcome.legal[0]
        return outcome


class SMAC(StarCraft):
    """One of the maps of oxwhirl/smac. Further `arguments` go to its `StarCraft2Env`.

    Args:
        map_name: As SMAC spells it, in any case.
        max_cycles: Steps until truncation; by default the map's own limit.
        restart_as_loss: If the game loses its connection, count every unit as lost and go on, in place of an error.
        render_mode: `"rgb_array"` makes `render()` return a picture.
    """

    _package, _maker = "smac", "StarCraft2Env"

    def __init__(
        self,
        map_name: str = "3m",
        *,
        max_cycles: int | None = None,
        restart_as_loss: bool = False,
        render_mode: str | None = None,
        **arguments: Any,
    ) -> None:
        _allow_old_messages()
        maps = pkgutil.resolve_name("smac.env.starcraft2.maps.smac_maps:get_smac_map_registry")()
        arguments["map_name"] = one_of("SMAC map", map_name, maps)
        super().__init__(arguments, max_cycles, restart_as_loss, render_mode)


class SMACv2(StarCraft):
    """One of the races of oxwhirl/smacv2, with its published settings. Other arguments are as for `SMAC`.

    Args:
        map_name: `10gen_protoss`, `10gen_terran` or `10gen_zerg`.
        n_units: The allies; by default 5.
        n_enemies: By default as many.
        capability_config: How teams and starts are drawn, in place of the published way and of those two numbers.
    """

    _package, _maker = "smacv2", "StarCraftCapabilityEnvWrapper"

    def __init__(
        self,
        map_name: str = "10gen_protoss",
        n_units: int | None = None,
        n_enemies: int | None = None,
        *,
        capability_config: Mapping[str, Any] | None = None,
        max_cycles: int | None = None,
        restart_as_loss: bool = False,
        render_mode: str | None = None,
        **arguments: Any,
    ) -> None:
        _allow_old_messages()
        map_name = one_of("SMACv2 map", map_name, _RACES)
        if capability_config is None:
            capability_config = _published_capabilities(map_name, 5 if n_units is None else n_units, n_enemies)
        elif n_units is not None or n_enemies is not None:
            raise ValueError("capability_config has its own n_units and n_enemies. Give them there only.")
        elif not (
            isinstance(capability_config, Mapping) and {"n_units", "n_enemies", "team_gen"} <= {*capability_config}
        ):
            raise ValueError(f"capability_config needs n_units, n_enemies and team_gen; got {capability_config!r}.")
        for name in ("n_units", "n_enemies"):
            count(name, capability_config[name], 1, MOST_UNITS)
        # The published configs switch these two on, and the class's own defaults do not.
        published = {"use_unit_ranges": True, "obs_own_pos": True}
        arguments = published | arguments | {"map_name": map_name, "capability_config": capability_config}
        super().__init__(arguments, max_cycles, restart_as_loss, render_mode)


def _published_capabilities(map_name: str, n_units: Any, n_enemies: Any) -> dict[str, Any]:
    kinds = _RACES[map_name]
    return {
        "n_units": count("n_units", n_units),
        "n_enemies": count("n_enemies", n_units if n_enemies is None else n_enemies),
        "team_gen": {
            "dist_type": "weighted_teams",
            "unit_types": list(kinds),
            "weights": [0.45, 0.45, 0.1],
            "exception_unit_types": [kind for kind in kinds if kind in ("medivac", "baneling")],
            "observe": True,
        },
        "start_positions": {"dist_type": "surrounded_and_reflect", "p": 0.5, "map_x": 32, "map_y": 32},
    }
