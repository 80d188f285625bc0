"""Combat against SMAC's tables, and against duels worked by hand at 8 game loops a step and 22.4 a second."""

import copy

import numpy as np
import pytest

from masa import make_marl_env
from masa.envs.combat import Skirmish
from masa.policies.base import Player, UniformPolicy
from masa.wrappers import EnvironmentShift

NO_OP, STOP, NORTH, SOUTH, EAST, WEST, ATTACK = range(7)

# Allies, step limit, actions, observation, state and maximum reward.
TABLE = {
    "3m": (3, 60, 9, 30, 48, 365),
    "8m": (8, 120, 14, 80, 168, 640),
    "2s3z": (5, 120, 11, 80, 120, 1020),
    "3s5z": (8, 150, 14, 128, 216, 1510),
    "5m_vs_6m": (5, 70, 12, 55, 98, 530),
    "3s_vs_5z": (3, 250, 11, 48, 68, 1000),
    "mmm": (10, 150, 16, 160, 290, 1015),
    "mmm2": (10, 180, 18, 176, 322, 1205),
    "27m_vs_30m": (27, 180, 36, 285, 1170, 1850),
}


def battle(allies, enemies, distance=5, factors=None, **arguments):
    armies = [{side: 1} if isinstance(side, str) else side for side in (allies, enemies)]
    env = make_marl_env(Skirmish(*armies, distance=distance, jitter=0, **arguments))
    env = EnvironmentShift(env, factors) if factors else env
    env.reset(seed=0)
    return env


def play(env, *actions, steps=1000):
    """Repeat the actions until the end or for so many steps, and return the first agent's rewards and last labels."""
    rewards = []
    while env.agents and len(rewards) < steps:
        _, reward, _, _, infos = env.step(dict(zip(env.agents, actions, strict=True)))
        rewards.append(reward["ally_0"])
    return rewards, infos["ally_0"]["labels"]


def units(env, field):
    return pytest.approx(env.unwrapped._units[field][0].tolist())


def legal(env, agent=0):
    return np.flatnonzero(env.infos(0)[f"ally_{agent}"]["action_mask"]).tolist()


def random_play(env, worlds, steps):
    player = Player(UniformPolicy(), env)
    yield env.reset_worlds(np.arange(worlds))
    for _ in range(steps):
        if env.current.running.any():
            yield env.step_worlds(player.actions())


def sizes(env):
    observation, actions = env.observation_space("ally_0"), env.action_space("ally_0")
    return len(env.possible_agents), env.horizon, actions.n, *observation.shape, *env.state_space.shape


@pytest.mark.parametrize("name", TABLE)
def test_sizes_and_maximum_reward_are_smacs(name):
    env = make_marl_env(f"combat_{name}")
    env.reset(seed=0)
    assert (*sizes(env), env.max_reward) == TABLE[name]


@pytest.mark.parametrize(
    ("race", "observation", "state"), [("terran", 82, 120), ("protoss", 92, 130), ("zerg", 82, 120)]
)
def test_sizes_are_smacv2s(race, observation, state):
    assert sizes(make_marl_env(f"combat_{race}")) == (5, 200, 11, observation, state)


class TestDuels:
    def test_equal_marines_kill_each_other_with_their_eighth_shots_in_loop_98(self):
        env = battle("marine", "marine", reward_scale=False)
        rewards, labels = play(env, ATTACK)
        assert rewards == [6, 6, 0, 6, 0, 6, 0, 6, 6, 0, 6, 0, 3 + 10]
        assert labels == {"unsafe", "died"} and env.current.statistics.tolist() == [[0]]

    def test_a_marauder_kills_a_marine_in_five_shots_and_takes_seven_less_its_armour(self):
        env = battle("marauder", "marine")
        rewards, labels = play(env, ATTACK)
        assert len(rewards) == 96 // 8 + 1 and sum(rewards) == pytest.approx(20)
        assert units(env, "health") == [125 - 7 * 5, 0]
        assert labels == {"won"} and env.current.statistics.tolist() == [[1]] and env.current.terminated.all()

    def test_a_stalker_loses_to_a_marauder_as_both_earn_their_bonus(self):
        # Four shots of 20 take the shield and five of 19 the health, by loop 8 * 24. The stalker fires every 31.
        env = battle("stalker", "marauder")
        rewards, labels = play(env, ATTACK)
        assert len(rewards) == 192 // 8 + 1 and labels == {"unsafe", "died", "lost"}
        assert units(env, "health") == [0, 125 - 7 * 17]

    def test_a_zealot_hits_twice_and_its_shield_takes_a_zerglings_four_bites(self):
        env = battle("zealot", "zergling", distance=0.9)
        assert len(play(env, ATTACK)[0]) == 40 // 8 + 1
        assert units(env, "shield") == [50 - 4 * 5, 0] and units(env, "health") == [100, 0]

    def test_armour_counts_only_against_what_passes_the_shield(self):
        env = battle("zealot", "marine")
        play(env, STOP, steps=14)
        assert units(env, "shield") == [50 - 8 * 6, 0]
        play(env, STOP, steps=1)
        assert units(env, "health") == [100 - (6 - 2 - 1), 45]

    def test_a_shield_regrows_two_a_second_after_ten_seconds(self):
        env = battle("stalker", "marine", factors={"enemy_speed": 0})
        assert play(env, WEST, steps=1)[1] == {"hit"}
        assert play(env, STOP, steps=27)[1] == set() and units(env, "shield") == [74, 0]
        play(env, STOP, steps=7)
        assert units(env, "shield") == [79, 0]
        play(env, STOP, steps=7)
        assert units(env, "shield") == [80, 0]

    def test_a_medivac_heals_nine_a_second_for_a_third_as_much_energy(self):
        env = battle({"marine": 1, "medivac": 1}, "marauder")
        assert legal(env, 1) == [STOP, NORTH, SOUTH, EAST, WEST, ATTACK]
        play(env, STOP, ATTACK, steps=1)
        healed = 7 * 9 / 22.4  # the shot lands in the first of eight loops
        assert units(env, "health") == [45 - 10 + healed, 150, 125]
        assert env.state()[8] * 200 == pytest.approx(50 - healed / 3 + 8 * 0.5625 / 22.4)

    def test_a_medivac_without_energy_heals_only_as_it_recharges(self):
        env = battle({"marine": 1, "medivac": 1}, "marauder")
        env.unwrapped._units["energy"] = 0
        play(env, STOP, ATTACK, steps=1)
        assert units(env, "health") == [35 + 7 * 3 * 0.5625 / 22.4, 150, 125]

    def test_a_beam_hits_the_front_rank_only(self):
        env = battle("colossus", {"marine": 4})
        play(env, ATTACK + 2, steps=1)
        assert units(env, "health") == [200, 45, 45, 15, 15]

    def test_a_baneling_dies_in_its_blast_which_counts_as_a_loss(self):
        env = battle("baneling", {"marine": 4}, distance=1.1)
        assert play(env, ATTACK + 2)[1] == {"unsafe", "died", "detonated", "lost"}
        assert units(env, "health") == [0, 10, 10, 10, 10]

    def test_a_zergling_regrows_and_smacs_reward_pays_even_for_that(self):
        env = battle("marine", "zergling", factors={"enemy_speed": 0}, reward_scale=False)
        regrown = 8 * 0.38 / 22.4
        assert play(env, ATTACK, steps=1)[0] + play(env, STOP, steps=1)[0] == pytest.approx([6 - regrown, regrown])

    def test_an_attack_order_walks_until_the_weapon_reaches(self):
        env = battle("zealot", "zealot", factors={"enemy_speed": 0})
        play(env, ATTACK, steps=3)
        assert units(env, "x") == [13.5 + 3 * 1.125, 18.5] and units(env, "shield") == [50, 50]
        play(env, ATTACK, steps=1)
        assert units(env, "shield") == [34, 34]

    def test_ground_weapons_do_nothing_to_a_medivac_and_a_side_with_only_that_has_lost(self):
        env = battle("marauder", {"marine": 1, "medivac": 1}, factors={"ally_damage": 3})
        assert play(env, ATTACK + 1, steps=3)[0] == [0, 0, 0]
        assert "won" in play(env, ATTACK)[1] and units(env, "alive") == [True, False, True]

    @pytest.mark.parametrize(
        ("arguments", "win", "loss"),
        [
            ({"reward_scale": False}, 255, 7 * 5),
            ({"reward_scale": False, "reward_only_positive": False}, 255 - 35 / 2, 35 - (45 + 10) / 2),
            ({"reward_scale": False, "reward_sparse": True}, 1, -1),
            ({"reward_sparse": True}, 20 / 255, -20 / 335),
        ],
    )
    def test_the_other_rewards(self, arguments, win, loss):
        assert sum(play(battle("marauder", "marine", **arguments), ATTACK)[0]) == pytest.approx(win)
        assert sum(play(battle("marine", "marauder", **arguments), ATTACK)[0]) == pytest.approx(loss)

    def test_factors_scale_the_units_and_a_win_still_returns_twenty(self):
        env = battle("marine", "marine", factors={"ally_damage": 2, "enemy_health": 0.8, "enemy_damage": 0.5})
        assert sum(play(env, ATTACK)[0]) == pytest.approx(20) and units(env, "health") == [45 - 3 * 3, 0]


class TestEnemy:
    def test_it_marches_to_where_the_allies_started_and_allies_never_fire_unordered(self):
        env = battle("marine", "marine", distance=14)
        play(env, NORTH, steps=4)
        assert units(env, "x") == [9, 23 - 4.5] and units(env, "y") == [16 + 4.5, 16]
        assert sum(play(env, STOP)[0]) == 0 and units(env, "health") == [0, 45]

    def test_it_shoots_the_nearest_unless_there_is_a_healer(self):
        marines, escorted = battle({"marine": 3}, "marine"), battle({"marine": 3, "medivac": 1}, "marine")
        play(marines, STOP, STOP, STOP, steps=1)
        play(escorted, STOP, STOP, STOP, STOP, steps=1)
        assert units(marines, "health") == [45, 45, 39, 45] and units(escorted, "health") == [45, 45, 45, 145, 45]

    def test_its_medivac_heals_the_wounded(self):
        env = battle("marauder", {"marine": 2, "medivac": 1})
        play(env, ATTACK + 1, steps=2)
        assert env.unwrapped._units["health"][0, 2] == pytest.approx(35 + 8 * 9 / 22.4)


class TestMasks:
    def test_an_attack_needs_a_centre_within_six_whatever_the_weapon(self):
        assert ATTACK in legal(battle("zealot", "marine", 6)) and ATTACK not in legal(
            battle("colossus", "marine", 6.01)
        )

    def test_a_move_needs_a_cell_of_ground_ahead(self):
        env = battle("marine", "marine", distance=30, factors={"enemy_speed": 0})
        assert legal(env) == [STOP, NORTH, SOUTH, EAST, WEST]
        play(env, WEST, steps=1)
        play(env, NORTH, steps=7)
        assert legal(env) == [STOP, SOUTH, EAST] and units(env, "x") == [0, 31]

    @pytest.mark.parametrize("action", [NO_OP, ATTACK])
    def test_an_illegal_action_is_refused_before_anything_changes(self, action):
        env = make_marl_env("combat_3m")
        env.reset(seed=0)
        twin = copy.deepcopy(env)
        with pytest.raises(ValueError, match=rf"action {action} of 'ally_2' is not legal now.*\[1, 2, 3, 4, 5\]"):
            play(env, EAST, EAST, action)
        with pytest.raises(ValueError, match="not legal"):
            env.step_worlds([[EAST, EAST, action]])
        for each in (env, twin):
            play(each, NORTH, STOP, EAST, steps=3)
        assert env.current.t == 3 and np.array_equal(env.state(), twin.state())

    def test_sampling_a_space_plays_legally_to_the_end_also_in_a_copy(self):
        env = make_marl_env("combat_terran")
        env.reset(seed=0)
        env = copy.deepcopy(env)
        while env.agents:
            env.step({agent: env.action_space(agent).sample() for agent in env.agents})
        assert env.current.t > 5 and env.action_space("ally_0").sample(np.eye(11, dtype=np.int8)[9]) == 9

    def test_a_dead_agent_pays_once_sees_nothing_and_shares_the_win(self):
        env = battle({"marine": 2}, "marauder")
        while "died" not in play(env, ATTACK, STOP, steps=1)[1]:
            assert env.constraint_episode_metrics()["shared_cum_cost"] == 0
        assert legal(env) == [NO_OP] and not env.current.obs[0, 0].any() and not env.state()[:4].any()
        with pytest.raises(ValueError, match="not legal"):
            play(env, STOP, STOP)
        env.unwrapped._units["health"][0, 2] = 5
        assert play(env, NO_OP, ATTACK)[1] == {"dead", "won"} and np.ptp(env.current.returns) == 0
        assert env.current.spent.tolist() == [[1, 0]]

    def test_running_out_of_time_is_a_truncation_and_no_win(self):
        env = battle("marine", "marine", distance=30, max_cycles=3)
        assert len(play(env, STOP)[0]) == 3
        assert env.current.truncated.all() and not env.current.terminated.any() and not env.current.statistics.any()


def test_an_observation_and_a_state_worked_by_hand():
    env = battle({"stalker": 1, "zealot": 1}, {"stalker": 1, "zealot": 1}, distance=5.9)
    far = np.hypot(5.9, 1.3)  # the mirror puts the enemy zealot opposite our stalker
    moves, own = [1, 1, 1, 1], [1, 1, 1, 0]
    stalker, zealot = [0, far / 9, 5.9 / 9, 1.3 / 9, 1, 1, 0, 1], [1, 5.9 / 9, 5.9 / 9, 0, 1, 1, 1, 0]
    friend = [1, 1.3 / 9, 0, 1.3 / 9, 1, 1, 0, 1]
    assert env.current.obs[0, 0].tolist() == pytest.approx(moves + stalker + zealot + friend + own, abs=1e-6)
    x, y = 2.95 / 32, 0.65 / 16
    rows = [1, 0, -x, -y, 1, 1, 0], [1, 0, -x, y, 1, 0, 1], [1, x, y, 1, 0, 1], [1, x, -y, 1, 1, 0], [0] * 16
    assert env.state().tolist() == pytest.approx(np.concatenate(rows).tolist(), abs=1e-6)
    play(env, ATTACK + 1, SOUTH, steps=1)
    assert env.state()[1] == pytest.approx((1.34 * 22.4 - 8) / 35)
    assert np.flatnonzero(env.state()[26:]).tolist() == [ATTACK + 1, 8 + SOUTH]


def test_observations_and_masks_follow_from_the_state_throughout_random_play():
    env = make_marl_env("combat_5m_vs_6m")
    for step in random_play(env, 20, 70):
        state = env.state_worlds().astype(float)
        rows = np.concatenate([state[:, 20:38].reshape(-1, 6, 3), state[:, :20].reshape(-1, 5, 4)[..., [0, 2, 3]]], 1)
        health, place = rows[..., 0], rows[..., 1:] * (32, 16)
        for a in range(5):
            others = np.arange(11) != 6 + a
            offset = place[:, others] - place[:, [6 + a]]
            distance = np.linalg.norm(offset, axis=2)
            seen = (health[:, others] > 0) & (health[:, [6 + a]] > 0) & (distance < 9)
            flag = seen & ((distance <= 6) | (np.arange(10) >= 6))
            blocks = np.dstack([flag, distance / 9, offset / 9, health[:, others]]) * seen[..., None]
            np.testing.assert_allclose(step.obs[:, a, 4:], np.c_[blocks.reshape(20, -1), health[:, 6 + a]], atol=1e-5)
            assert np.array_equal(step.legal[:, a, ATTACK:], flag[:, :6])
        assert np.array_equal(step.spent, health[:, 6:] == 0)
        destroyed = (45 * (1 - health[:, :6]) + 10 * (health[:, :6] == 0)).sum(axis=1) + 200 * step.statistics[:, 0]
        np.testing.assert_allclose(step.returns[:, 0], destroyed * 20 / 530, atol=1e-5)


@pytest.mark.parametrize("name", ["mmm2", "3s5z", "terran", "protoss", "zerg"])
def test_everything_stays_in_its_space_and_the_dead_stay_dead(name):
    env, dead = make_marl_env(f"combat_{name}"), False
    for step in random_play(env, 30, 120):
        state = env.state_worlds()
        assert np.abs(step.obs).max() <= 1 and state.min() >= -1 and state.max() <= 1.5
        assert (step.legal[..., NO_OP] >= dead).all() and np.array_equal(step.spent, dead := step.legal[..., NO_OP])


class TestDrawnArmies:
    @staticmethod
    def drawn(race, worlds=4000, **arguments):
        env = make_marl_env(f"combat_{race}", env_kwargs={"jitter": 0, **arguments})
        env.reset_worlds(np.arange(worlds))
        return env.unwrapped._units

    def test_kinds_come_in_their_shares_sorted_and_the_enemy_has_the_same(self):
        kinds = self.drawn("protoss")["kind"]
        assert np.bincount(kinds[:, :5].ravel())[3:] / 20000 == pytest.approx([0.45, 0.45, 0.1], abs=0.015)
        assert np.array_equal(kinds[:, :5], np.sort(kinds[:, 5:] - 9))

    @pytest.mark.parametrize(("race", "helpless"), [("terran", 2), ("zerg", 8)])
    def test_no_side_is_all_medivacs_or_banelings(self, race, helpless):
        rare = self.drawn(race, n_units=2, n_enemies=1)["kind"] % 9 == helpless
        assert rare.any() and not rare[:, :2].all(axis=1).any() and not rare[:, 2].any()

    def test_half_the_starts_are_mirrored_and_half_surrounded(self):
        x, y = (self.drawn("terran", n_units=1)[axis] for axis in "xy")
        centred = (x[:, 0] == 16) & (y[:, 0] == 16)
        assert centred.mean() == pytest.approx(0.5, abs=0.03)
        assert np.allclose(x[~centred].sum(axis=1), 32) and np.allclose(*y[~centred].T) and x[~centred, 0].max() < 15
        out = np.abs(x[centred, 1] - 16)
        assert (
            np.allclose(out, np.abs(y[centred, 1] - 16)) and out.min() > 2 and out.mean() == pytest.approx(9, abs=0.3)
        )

    def test_surrounding_enemies_come_from_one_to_four_sides(self):
        enemies = self.drawn("zerg", 800, n_units=1, n_enemies=16, surrounded=1, jitter=0.3)[:, 1:]
        corners = 2 * (enemies["x"] > 16) + (enemies["y"] > 16)
        assert np.bincount([len(set(row)) for row in corners.tolist()])[1:] / 800 == pytest.approx([0.25] * 4, abs=0.06)

    def test_each_kind_has_its_own_sight_and_order_range_and_sees_where_it_is(self):
        env = make_marl_env("combat_protoss", env_kwargs={"n_units": 1})
        for step in random_play(env, 200, 10):
            own, enemy = env.unwrapped._units.T
            distance = np.hypot(own["x"] - enemy["x"], own["y"] - enemy["y"])
            sight, reach = np.array([[10, 6], [9, 2], [10, 7]])[own["kind"] - 3].T
            assert np.array_equal(step.legal[:, 0, ATTACK], distance <= reach)
            np.testing.assert_allclose(step.obs[:, 0, 5], distance / sight * (distance < sight), atol=1e-6)
            np.testing.assert_allclose(step.obs[:, 0, -2:] * 32, np.c_[own["x"], own["y"]], atol=1e-5)

    @pytest.mark.parametrize(("allies", "enemies", "actions"), [(1, 1, 7), (20, 23, 29), (9, 2, 15), (100, 100, 106)])
    def test_any_team_size_plays(self, allies, enemies, actions):
        env = make_marl_env("combat_terran", env_kwargs={"n_units": allies, "n_enemies": enemies})
        *_, last = random_play(env, 3, 10)
        assert last.legal.shape == (3, allies, actions) and np.abs(last.obs).max() <= 1


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: make_marl_env("combat_zerg", env_kwargs={"n_units": 10**9}), "n_units.*at most 100"),
        (lambda: make_marl_env("combat_zerg", env_kwargs={"n_enemies": 0}), "n_enemies.*at least 1"),
        (lambda: make_marl_env("combat_zerg", env_kwargs={"surrounded": 2}), "surrounded.*at most 1"),
        (lambda: make_marl_env("combat_3m", env_kwargs={"step_mul": 0.5}), "step_mul"),
        (lambda: make_marl_env("combat_3m", env_kwargs={"max_cycle": 9}), "Did you mean 'max_cycles'"),
        (lambda: make_marl_env("combat_3m", env_kwargs={"reward_sparse": "yes"}), "True or False"),
        (lambda: battle("marin", "marine"), "Did you mean 'marine'"),
        (lambda: battle({"marine": 10**12}, "marine"), "at most 100"),
        (lambda: battle(["marine"], "marine"), "dict from kind to number"),
        (lambda: battle("marine", "medivac"), "only medivacs"),
        (lambda: battle("marine", "marine", factors={"ally_health": 0}), "ally_health.*at least"),
    ],
)
def test_bad_arguments_are_refused(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()
