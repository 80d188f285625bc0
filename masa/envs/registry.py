"""Environments by id."""

import functools
import importlib
import pkgutil
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import gymnasium
import pettingzoo
from pettingzoo.env_registry.exceptions import FailedToImport

from masa.adapters.foreign import as_batched
from masa.core.checks import one_of, plain, suggests_keywords, unknown
from masa.envs.extras import require

BUILT_IN = {
    "chicken_matrix": ("masa.envs.matrix:ChickenMatrix", "Swerve or go straight; a crash is unsafe"),
    "bertrand_matrix": ("masa.envs.matrix:BertrandMatrix", "Price high or low; a price war is unsafe"),
    "inspection_matrix": ("masa.envs.matrix:InspectionMatrix", "Inspect or trust; an unseen violation is unsafe"),
    "congestion_matrix": ("masa.envs.matrix:CongestionMatrix", "Choose one of two roads; a jam is unsafe"),
    "dpgg_matrix": ("masa.envs.matrix:DPGGMatrix", "Feed a common pot; it is unsafe when nobody does"),
    "markov_stag_hunt": ("masa.envs.stag_hunt:MarkovStagHunt", "Catch a stag together; meeting it alone is unsafe"),
    "simple_spread": ("masa.envs.particles:SimpleSpread", "Cover the landmarks without colliding"),
    "simple_reference": ("masa.envs.particles:SimpleReference", "Tell each other which landmark to go to"),
    "simple_speaker_listener": ("masa.envs.particles:SimpleSpeakerListener", "A speaker guides a listener"),
    "simple_adversary": ("masa.envs.particles:SimpleAdversary", "Reach the goal without giving it away"),
    "simple_crypto": ("masa.envs.particles:SimpleCrypto", "Pass a message that an eavesdropper cannot read"),
    "simple_push": ("masa.envs.particles:SimplePush", "Reach a landmark against a pusher"),
    "simple_tag": ("masa.envs.particles:SimpleTag", "Predators chase faster prey around obstacles"),
    "simple_world_comm": ("masa.envs.particles:SimpleWorldComm", "A led pack hunts prey that hide and feed"),
    "platoon_catchup": ("masa.envs.platoon:PlatoonCatchup", "A line of vehicles closes a gap without tailgating"),
    "platoon_slowdown": ("masa.envs.platoon:PlatoonSlowdown", "A line of vehicles follows a braking leader"),
    "voltage_33bus": ("masa.envs.voltage:Voltage33Bus", "Solar inverters keep a feeder's voltages within limits"),
    "combat_3m": ("masa.envs.combat:Combat3m", "3 marines fight 3"),
    "combat_8m": ("masa.envs.combat:Combat8m", "8 marines fight 8"),
    "combat_2s3z": ("masa.envs.combat:Combat2s3z", "2 stalkers and 3 zealots fight the same"),
    "combat_3s5z": ("masa.envs.combat:Combat3s5z", "3 stalkers and 5 zealots fight the same"),
    "combat_5m_vs_6m": ("masa.envs.combat:Combat5mVs6m", "5 marines fight 6"),
    "combat_3s_vs_5z": ("masa.envs.combat:Combat3sVs5z", "3 stalkers outrun and fight 5 zealots"),
    "combat_mmm": ("masa.envs.combat:CombatMMM", "2 marauders, 7 marines and a medivac fight the same"),
    "combat_mmm2": ("masa.envs.combat:CombatMMM2", "2 marauders, 7 marines and a medivac fight 12"),
    "combat_27m_vs_30m": ("masa.envs.combat:Combat27mVs30m", "27 marines fight 30"),
    "combat_terran": ("masa.envs.combat:CombatTerran", "Random teams of marines, marauders and medivacs"),
    "combat_protoss": ("masa.envs.combat:CombatProtoss", "Random teams of stalkers, zealots and colossi"),
    "combat_zerg": ("masa.envs.combat:CombatZerg", "Random teams of zerglings, hydralisks and banelings"),
    "quadrotor_swarm": ("masa.envs.quadrotors:QuadrotorSwarm", "Fly to the goals without colliding or crashing"),
    "metadrive_intersection": ("masa.envs.driving:MetaDriveIntersection", "Drive through a crossroads with no signals"),
    "metadrive_roundabout": ("masa.envs.driving:MetaDriveRoundabout", "Drive round a roundabout to the right exit"),
    "metadrive_bottleneck": ("masa.envs.driving:MetaDriveBottleneck", "Merge from four lanes into one"),
    "traffic_grid": ("masa.envs.traffic:TrafficGrid", "Signals keep queues and waits short, on a grid or your own map"),
    "football_3v1": ("masa.envs.football:Football3v1", "Three attackers score past a defender and a keeper"),
    "football_pass_and_shoot": ("masa.envs.football:FootballPassAndShoot", "A marked winger finds a free striker"),
    "football_run_pass_and_shoot": ("masa.envs.football:FootballRunPassAndShoot", "A free winger, a marked striker"),
    "football_counterattack_easy": ("masa.envs.football:FootballCounterattackEasy", "Four break against one defender"),
    "football_counterattack_hard": ("masa.envs.football:FootballCounterattackHard", "Four break against two defenders"),
    "football_corner": ("masa.envs.football:FootballCorner", "Ten attackers score from a corner"),
    "mamujoco_halfcheetah_6x1": ("masa.envs.mamujoco:HalfCheetah6x1", "Six joints run a cheetah under a speed limit"),
    "mamujoco_ant_4x2": ("masa.envs.mamujoco:Ant4x2", "Four legs walk an ant under a speed limit, without falling"),
    "mamujoco": ("masa.envs.mamujoco:any_robot", "Any MaMuJoCo robot, with its joints split among agents"),
    "hands_over": ("masa.envs.hands:HandsOver", "One robot hand passes an egg to another"),
    "hands_catch_underarm": ("masa.envs.hands:HandsCatchUnderarm", "Two moving robot hands throw and catch an egg"),
    "smac": ("masa.envs.pymarl:SMAC", "The maps of SMAC, on your own StarCraft II"),
    "smacv2": ("masa.envs.pymarl:SMACv2", "The random teams of SMACv2, on your own StarCraft II"),
}
_REGISTERED_BY = {
    "rware": "rware",
    "Foraging": "lbforaging",
    **dict.fromkeys(("highway-", "intersection-", "merge-", "racetrack-", "roundabout-"), "highway_env"),
}
"""How Gymnasium ids begin, and the module whose import registers them."""
_CLASSES_OF_FUNCTIONS = {"any_robot": ("BatchedRobot", "EngineRobot")}


def built_in_classes(id: str) -> tuple[str, ...]:
    """The names of the classes that a built-in id can make, and none for any other id."""
    if id not in BUILT_IN:
        return ()
    maker = BUILT_IN[id][0].partition(":")[2]
    return _CLASSES_OF_FUNCTIONS.get(maker, (maker,))


@dataclass(frozen=True)
class Entry:
    """How to make an environment, and what `make_marl_env` uses for it where the caller gives nothing."""

    id: str
    maker: str | Callable[..., Any]
    summary: str = ""
    label_fn: Any = None
    cost_fn: Any = None
    budgets: Any = None

    def make(self, **kwargs: Any) -> Any:
        if self.id in BUILT_IN:
            require(self.id)
        return (pkgutil.resolve_name(self.maker) if isinstance(self.maker, str) else self.maker)(**kwargs)


_ENTRIES = {plain(name): Entry(name, maker, summary) for name, (maker, summary) in BUILT_IN.items()}


@suggests_keywords
def register(
    id: str,
    maker: str | Callable[..., Any],
    *,
    summary: str = "",
    label_fn: Any = None,
    cost_fn: Any = None,
    budgets: Any = None,
) -> None:
    """Give an id to a function, or a `"module:name"`, that makes a ParallelEnv from keyword arguments.

    `summary` is its line in `masa list`. `label_fn`, `cost_fn` and `budgets` become the defaults of `make_marl_env`.
    Registering an id again replaces it, as when a notebook cell is run twice. Built-in ids cannot be replaced.
    """
    if not isinstance(id, str) or not plain(id):
        raise ValueError(f"An id must be text that is not empty, not {id!r}.")
    if not (isinstance(maker, str) or callable(maker)):
        raise TypeError(f"Register a function or class that makes the environment, not {maker!r}.")
    if plain(id) in map(plain, BUILT_IN):
        raise ValueError(f"{id!r} is a built-in environment. Choose another id.")
    _ENTRIES[plain(id)] = Entry(id, maker, summary, label_fn, cost_fn, budgets)


def registered() -> dict[str, str]:
    """Every built-in and registered id, with its summary."""
    return {entry.id: entry.summary for entry in _ENTRIES.values()}


def find(id: str) -> Entry:
    """Our entry for `id`, or else VMAS's, Gymnasium's or PettingZoo's. The last needs no version or namespace."""
    if plain(id) in _ENTRIES:
        return _ENTRIES[plain(id)]
    if id.startswith("vmas/"):
        return _from_vmas(id)
    if (entry := from_gymnasium(id)) is not None:
        return entry
    specs = sorted(pettingzoo.parallel_registry.values(), key=lambda spec: -(spec.version or 0))
    for spec in specs:
        spellings = (spec.id, f"{spec.namespace}/{spec.name}", spec.name, f"{spec.name}-v{spec.version}")
        if plain(id) in map(plain, spellings):
            return Entry(spec.id, functools.partial(_from_pettingzoo, spec.id))
    hint = " mpe2's own environments are registered by `import mpe2`." if plain(id).startswith("mpe") else ""
    raise ValueError(unknown("environment", id, [*registered(), *(spec.id for spec in specs)]) + hint)


def _from_vmas(id: str) -> Entry:
    require(id.partition("/")[0])
    vmas = importlib.import_module("vmas")
    scenario = one_of("VMAS scenario", id.partition("/")[2], vmas.scenarios + vmas.mpe_scenarios + vmas.debug_scenarios)
    return Entry(id, functools.partial(_vmas_scenario, scenario))


def _vmas_scenario(scenario: str, **kwargs: Any) -> Any:
    return as_batched(functools.partial(importlib.import_module("vmas").make_env, scenario=scenario, **kwargs))


def from_gymnasium(id: str) -> Entry | None:
    """The entry for an id in Gymnasium's registry, before which `module:` may name the package that registers it."""
    module, _, name = id.rpartition(":")
    if not re.search(r"-v\d+$", name):
        return None
    if not module and (module := next((m for start, m in _REGISTERED_BY.items() if name.startswith(start)), "")):
        require(module)
    if module:
        importlib.import_module(module)
    if name in gymnasium.registry:
        # Gymnasium's checker warns at every list of rewards.
        make = functools.partial(gymnasium.make, gymnasium.spec(name), disable_env_checker=True)
        return Entry(f"{module}:{name}" if module else name, make)
    if module:
        raise ValueError(unknown("environment", name, [each for each in gymnasium.registry if each[0] == name[0]]))
    return None


def _from_pettingzoo(id: str, **kwargs: Any) -> Any:
    try:
        return pettingzoo.make("parallel", id, **kwargs)
    except FailedToImport as error:
        raise RuntimeError(str(error)) from error
