"""Small environments with PyMARL's interface: one as a user might write it, and stand-ins for SMAC and SMACv2."""

import subprocess
from pathlib import Path
from types import SimpleNamespace

import numpy as np


class Corridor:
    """Two walkers start at 0 or 1, and wait (0) or step on (1). Both at 3 is a win. Nobody may step beyond 4."""

    def __init__(self, says_limit=True, ends_itself=True):
        self.says_limit, self.ends_itself, self.generator = says_limit, ends_itself, np.random.default_rng()
        self.places = np.zeros(2)

    def get_env_info(self):
        return {"n_agents": 2, "n_actions": 2, "obs_shape": 1, "state_shape": 2, "episode_limit": 6}

    def reset(self):
        self.places[:], self.steps = self.generator.integers(2, size=2), 0

    def step(self, actions):
        self.places += actions
        self.steps += 1
        won, late = bool((self.places == 3).all()), self.ends_itself and self.steps == 6
        info = {"furthest": self.places.max()} | ({"episode_limit": True} if late > won and self.says_limit else {})
        return 10 * won - 1, won or late, info

    def get_obs(self):
        return list(self.places[:, None])

    def get_state(self):
        return self.places

    def get_avail_actions(self):
        return [[1, int(place < 4)] for place in self.places]

    def close(self):
        raise NotImplementedError


def reseed(corridor, seed):
    corridor.generator = np.random.default_rng(seed)


MAPS = {"3m": (3, 60), "MMM2": (10, 180), "corridor": (6, 400)}
RESETS = []


def _unit(health, shield, x, y):
    sizes = {"health": health, "health_max": health, "shield": shield, "shield_max": shield, "radius": 0.5}
    return SimpleNamespace(**sizes, pos=SimpleNamespace(x=x, y=y), is_flying=False)


class Game:
    """Has the habits of SMAC's `StarCraft2Env` that an adapter must mind. The rules are made up.

    Allies have 45 health and a shield of 5, which stays when they die. Walking east (4) costs 20 health, and an attack
    takes 10 from its target. It loses its connection at the step `breaks_at`, or in the process's first `bad_resets`.
    With a `log`, each launch starts a process and notes its id and the seed there.
    """

    def __init__(
        self,
        map_name="3m",
        seed=None,
        continuing_episode=False,
        heuristic_ai=False,
        obs_timestep_number=False,
        use_unit_ranges=False,
        obs_own_pos=False,
        capability_config=None,
        breaks_at=None,
        bad_resets=0,
        log=None,
    ):
        vars(self).update(
            {name: value for name, value in locals().items() if name not in ("self", "capability_config")}
        )
        self.n_agents, self.episode_limit = (capability_config["n_units"], 200) if capability_config else MAPS[map_name]
        self.n_enemies = capability_config["n_enemies"] if capability_config else self.n_agents
        self.reward_win, self.reward_death_value, self.max_reward = 200, 10, 200 + 10 * self.n_enemies
        self.force_restarts = self._episode_count = 0
        self.map_x = self.map_y = 32
        self.process = None

    def get_env_info(self):
        sizes = {"n_agents": self.n_agents, "n_actions": 6 + self.n_enemies, "episode_limit": self.episode_limit}
        return sizes | {"obs_shape": 3, "state_shape": self.n_agents + self.n_enemies}

    def _launch(self):
        if self.log:
            self.process = subprocess.Popen(["sleep", "600"])
            with Path(self.log).open("a") as file:
                print(self.process.pid, self.seed, file=file)

    def full_restart(self):
        self.close()
        self._launch()
        self.force_restarts += 1

    def reset(self, enemy_health=10):
        if self._episode_count == 0:
            self._launch()
        self.steps, self.defeat_counted = 0, False
        RESETS.append(None)
        if len(RESETS) <= self.bad_resets:
            self.full_restart()
        else:
            self.agents = {a: _unit(45, 5, 10, 12 + 2 * a) for a in range(self.n_agents)}
            self.enemies = {e: _unit(enemy_health, 0, 20, 12 + 2 * e) for e in range(self.n_enemies)}
            self.max_reward += (self._episode_count == 0) * enemy_health * self.n_enemies
        return self.get_obs(), self.get_state()

    def step(self, actions):
        assert all(mask[action] for mask, action in zip(self.get_avail_actions(), actions, strict=True))
        if self.steps + 1 == self.breaks_at:
            self.full_restart()
            return 0, True, {}
        self.steps += 1
        before = self._enemy_worth()
        for unit, action in zip(self.agents.values(), actions, strict=True):
            if action == 4:
                unit.pos.x, unit.health = unit.pos.x + 2, max(unit.health - 20, 0)
            elif action >= 6:
                self.enemies[action - 6].health = max(self.enemies[action - 6].health - 10, 0)
        standing, opposed = (any(unit.health for unit in side.values()) for side in (self.agents, self.enemies))
        self.defeat_counted, info = opposed > standing, {"battle_won": standing > opposed}
        late = standing and opposed and self.steps >= self.episode_limit
        if late and self.continuing_episode:
            info["episode_limit"] = True
        over = late or not (standing and opposed)
        self._episode_count += over
        return 20 * (before - self._enemy_worth() + 200 * info["battle_won"]) / self.max_reward, over, info

    def _enemy_worth(self):
        return sum(unit.health + 10 for unit in self.enemies.values() if unit.health)

    def get_unit_by_id(self, a):
        return self.agents[a]

    def get_obs(self):
        time = [self.steps / self.episode_limit] * self.obs_timestep_number
        own = [[unit.health / 45, self.use_unit_ranges, self.obs_own_pos] for unit in self.agents.values()]
        return [[*(each if each[0] else [0, 0, 0]), *time] for each in own]

    def get_state(self):
        return np.array([unit.health for unit in (*self.agents.values(), *self.enemies.values())])

    def get_avail_actions(self):
        living = [0, 1, 1, 1, 1, 1, *(unit.health > 0 for unit in self.enemies.values())]
        return [living if unit.health else [1] + [0] * (len(living) - 1) for unit in self.agents.values()]

    def close(self):
        if self.process:
            self.process.kill()
            self.process.wait()


class Healths:
    """As some of SMACv2's distributions do, this one draws from another inside it."""

    def __init__(self, inner=None):
        self.inner, self.rng = inner, np.random.default_rng()

    def generate(self):
        return self.inner.generate() if self.inner else 10 * int(self.rng.integers(1, 9))


class DrawnGame:
    """As SMACv2's `StarCraftCapabilityEnvWrapper`, it writes into its config, and forwards reads but not writes."""

    def __init__(self, **arguments):
        config = arguments["capability_config"]
        config["team_gen"]["n_units"] = config["n_units"]
        self.env, self.env_key_to_distribution_map = Game(**arguments), {"team_gen": Healths(Healths())}

    def __getattr__(self, name):
        return getattr(self.env, name)

    def reset(self):
        self.env.reset(self.env_key_to_distribution_map["team_gen"].generate())


def install(folder):
    """Write packages called smac and smacv2 that hold the stand-ins."""
    source = f"from {__name__} import DrawnGame as StarCraftCapabilityEnvWrapper, Game as StarCraft2Env, MAPS\n"
    maps = "smac/env/starcraft2/maps"
    for package in ("smac", "smac/env", "smac/env/starcraft2", maps, "smacv2", "smacv2/env"):
        (folder / package).mkdir()
        (folder / package / "__init__.py").write_text(source)
    (folder / maps / "smac_maps.py").write_text(f"{source}get_smac_map_registry = MAPS.copy\n")
