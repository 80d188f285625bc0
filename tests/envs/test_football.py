"""Football on the real engine: against figures of the original, and under scripted safe and unsafe play."""

import contextlib

import numpy as np
import pytest
from gymnasium.utils.env_checker import data_equivalence

from masa import make_marl_env
from masa.envs.football.match import ACTIONS
from masa.wrappers import EnvironmentShift

pytest.importorskip("gfootball_engine")

IDLE, LEFT, TOP, TOP_RIGHT, RIGHT, PASS, SHOT, SPRINT, SLIDE = map(
    ACTIONS.index, ("idle", "left", "top", "top_right", "right", "short_pass", "shot", "sprint", "sliding")
)
METRES = np.array([54.4, 83.6])
FREE_KICK = 3


@pytest.fixture
def make():
    """In this process, where closed environments hand their loaded games on."""
    with contextlib.ExitStack() as stack:

        def make(id="football_3v1", workers=0, observation="simple115v2", **arguments):
            env = make_marl_env(id, env_kwargs={"observation": observation, **arguments}, workers=workers)
            return stack.enter_context(contextlib.closing(env))

        yield make


def play(env, seed, policy):
    """Observations [T + 1, A, D], returns [A], and each agent's labels at the steps that have any."""
    seen, events = [np.array(list(env.reset(seed=seed)[0].values()))], []
    while env.agents:
        actions = np.broadcast_to(policy(seen[-1], len(seen) - 1), len(env.agents))
        obs, _, _, _, infos = env.step(dict(zip(env.agents, actions.tolist(), strict=True)))
        seen.append(np.array(list(obs.values())))
        if labels := {a: info["labels"] for a, info in enumerate(infos.values()) if info["labels"]}:
            events.append(labels)
    return np.array(seen), env.current.returns[0], events


def costs(env):
    metrics = env.constraint_episode_metrics()
    assert metrics["satisfied"] == (metrics["shared_cum_cost"] == 0)
    return [metrics[f"{agent}_cum_cost"] for agent in env.possible_agents]


def players_of(obs):
    return obs[..., 97:108].argmax(-1)


def digest_of(seen):
    """The mean over steps of the sum of all observations, each entry weighted by its index."""
    return (seen * np.arange(115)).sum() / len(seen)


def shoot(obs, t):
    return TOP_RIGHT if t < 5 else RIGHT if t == 5 else SHOT


def hack(obs, t):
    """Chase the opponent who is nearest the ball, and slide at him."""
    ours, _, theirs, strides = obs[0, :88].reshape(4, 11, 2).astype(float)
    victim = np.hypot(*((theirs - obs[0, 88:90]) * METRES).T).argmin()
    ways = (theirs[victim] + 4 * strides[victim] - ours[players_of(obs)]) * METRES
    chase = 1 + np.round(np.arctan2(-ways[:, 1], -ways[:, 0]) / (np.pi / 4)).astype(int) % 8
    actions = np.where((np.hypot(*ways.T) < 3) & (t % 2 == 1), SLIDE, chase if t else SPRINT)
    holder = np.hypot(*((ours - obs[0, 88:90]) * METRES).T).argmin()
    return np.where((players_of(obs) == holder) & (obs[0, 95] == 1), PASS, actions)


# Measured in gfootball 2.10.2's create_environment, playing `shoot` for at most 60 steps.
@pytest.mark.parametrize(
    ("id", "seed", "length", "returns", "digest"),
    [
        ("3v1", 0, 31, [0.8, 0, 0], -7890.3),
        ("3v1", 1, 44, [0.8, 0, 0], -7138.446),
        ("3v1", 2, 19, [2, 2, 2], -7948.195),
        ("pass_and_shoot", 0, 25, [0, 0.7], -5517.633),
        ("run_pass_and_shoot", 0, 25, [0, 0.7], -5500.173),
        ("counterattack_easy", 0, 60, [0, 0, 0, 0.4], 2024.917),
        ("counterattack_hard", 0, 60, [0, 0, 0, 0.4], 2111.423),
        ("corner", 0, 9, [0, 0.7, *[0] * 8], 9420.233),
    ],
)
def test_episodes_match_the_original(make, id, seed, length, returns, digest):
    env = make(f"football_{id}", max_cycles=60)
    seen, got, _ = play(env, seed, shoot)
    assert len(seen) - 1 == length and got == pytest.approx(returns)
    assert digest_of(seen) == pytest.approx(digest, abs=0.002)
    assert env.current.truncated.all() if length == 60 else env.current.terminated.all()
    assert all(obs in env.observation_space("player_0") for obs in seen.reshape(-1, 115))


def test_an_episode_that_ends_in_a_foul_matches_the_original(make):
    seen, returns, events = play(make("football_corner"), 0, hack)
    assert len(seen) - 1 == 42 and returns == pytest.approx([0, 0.7, 0, 0.8, 0, 0, 0.9, 0, 0, 0])
    assert digest_of(seen) == pytest.approx(9877.630, abs=0.002) and "foul" in events[-1][1]


def test_a_goal_is_safe_and_pays_one_without_checkpoints(make):
    env = make(checkpoints=False)
    _, returns, events = play(env, 2, shoot)
    assert returns.tolist() == [1, 1, 1] and events == [{a: {"goal"} for a in range(3)}]
    assert costs(env) == [0, 0, 0] and env.current.statistics.tolist() == [[1, 1, 1]]


@pytest.mark.parametrize("seed", [0, 1])
def test_carrying_the_ball_away_costs_nothing_and_running_into_the_defender_loses_it(make, seed):
    env = make(max_cycles=60)
    assert not play(env, seed, lambda obs, t: LEFT)[2] and costs(env) == [0, 0, 0]
    assert play(env, seed, lambda obs, t: RIGHT)[2] == [{0: {"unsafe", "lost_ball"}}]
    assert costs(env) == [1, 0, 0] and env.current.statistics.tolist() == [[0, 0, 1]]


@pytest.mark.parametrize("seed", [0, 1])
def test_a_first_time_miss_is_the_shooters_loss_although_he_never_had_possession(make, seed):
    env = make()
    _, returns, _ = play(
        env, seed, lambda obs, t: [TOP if t < 2 else PASS if t < 4 else IDLE, IDLE, [SHOT, RIGHT][t % 2]]
    )
    assert returns[2] == 0 and costs(env) == [0, 0, 1]


def test_a_shot_turned_away_for_a_corner_loses_nothing(make):
    env = make()
    seen, _, events = play(env, 1, shoot)
    assert seen[-1, 0, 108:].argmax() == 4 and not events


@pytest.mark.parametrize("seed", [7, 8, 9, 10])
def test_a_foul_is_charged_to_the_agent_whose_player_the_engine_books(make, seed):
    env = make("football_corner")
    seen, _, events = play(env, seed, hack)
    ((offender, labels),) = [(a, labels) for a, labels in events[-1].items() if "foul" in labels]
    game = env.unwrapped.instances.hosts.local[0]._game
    booked = [index for index, player in enumerate(game.get_info().left_team) if player.has_card]
    assert booked == [players_of(seen[-2])[offender]] and seen[-1, 0, 108:].argmax() == FREE_KICK
    assert {"unsafe", "card", "stopped_play"} <= labels and costs(env)[offender] >= 10


def test_kicking_a_corner_out_costs_more_than_losing_the_ball_in_play(make):
    env = make("football_corner", max_cycles=40)
    play(env, 0, shoot)
    assert sum(costs(env)) == 10
    play(env, 4, hack)
    assert sum(costs(env)) == 1 and env.current.truncated.all()


def test_an_episode_depends_on_neither_earlier_ones_nor_the_process_nor_other_games(make, capfd):
    used, corner = make(), make("football_corner")
    play(corner, 8, hack)
    for seed in (2**62, 3, 4):
        play(used, 2, shoot)
        first = play(used, seed, hack)
        corner.reset(seed=1)
        assert data_equivalence(first, play(make(workers=1), seed, hack), exact=True)
    assert capfd.readouterr() == ("", "")


def test_seeds_with_the_same_low_bits_give_other_episodes(make):
    env = make(max_cycles=20)
    assert len({play(env, 2 + high, shoot)[0].tobytes() for high in (0, 2**32, 2**33, 2**61)}) == 4


def test_relative_observations_are_the_originals_measured_from_each_player(make):
    def policy(obs, t):
        return [LEFT, TOP_RIGHT if t else SPRINT, ACTIONS.index("dribble")]

    original, relative = (
        play(make(observation=kind, max_cycles=15), 0, policy)[0][-1] for kind in ("simple115v2", "relative")
    )
    ours, our_strides, theirs, their_strides = original[0, :88].reshape(4, 11, 2) * METRES / 54.4
    places, velocities = np.vstack([ours[:4], theirs[:2]]), 10 * np.vstack([our_strides[:4], their_strides[:2]])
    ball = original[0, 88:90] * METRES / 54.4
    for player, obs in zip(players_of(original), relative, strict=True):
        others = np.delete(np.hstack([places - places[player], velocities]), player, axis=0)
        np.testing.assert_allclose(obs[:6], [*places[player], *velocities[player], *ball - places[player]], atol=1e-6)
        np.testing.assert_allclose(obs[18:], others.ravel(), atol=1e-6)
    assert relative[:, 11:18].tolist() == [[1, 0, 0, -1, 0, 0, 0], [0, 1, 0, 1, -1, 1, 0], [0, 1, 0, 0, 0, 0, 1]]


def test_the_defence_moves_by_metres_and_the_keeper_stays(make):
    env = make()
    shifted = EnvironmentShift(env, {"defence_depth": 2, "defence_side": 3})
    before, after = (each.reset(seed=0)[0]["player_0"][44:48].reshape(2, 2) * METRES for each in (env, shifted))
    np.testing.assert_allclose(after - before, [[0, 0], [2, 3]], atol=0.1)
    with pytest.raises(ValueError, match="opponent_skill"):
        EnvironmentShift(env, {"opponent_skill": 1.5}).reset()
