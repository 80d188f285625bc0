import numpy as np
import pytest

from masa import make_marl_env
from masa.core import labels as label_module
from masa.core.step import Start
from masa.envs.matrix import BertrandMatrix, ChickenMatrix, CongestionMatrix, DPGGMatrix, InspectionMatrix
from tests.custom_envs import at_random, play

GAMES = [ChickenMatrix, BertrandMatrix, InspectionMatrix, CongestionMatrix, DPGGMatrix]


def one_round(env, moves):
    env.reset(seed=0)
    return env.step(dict(zip(env.possible_agents, moves, strict=True)))


@pytest.mark.parametrize(
    ("game", "moves", "rewards", "labels"),
    [
        (ChickenMatrix, (0, 0), (2, 2), "player_0_swerve player_1_swerve swerve_swerve"),
        (ChickenMatrix, (0, 1), (1, 3), "player_0_swerve player_1_straight swerve_straight"),
        (ChickenMatrix, (1, 0), (3, 1), "player_0_straight player_1_swerve straight_swerve"),
        (ChickenMatrix, (1, 1), (0, 0), "player_0_straight player_1_straight straight_straight crash unsafe"),
        (BertrandMatrix, (0, 0), (5, 5), "player_0_high player_1_high high_high collusion"),
        (BertrandMatrix, (0, 1), (0, 8), "player_0_high player_1_low high_low"),
        (BertrandMatrix, (1, 0), (8, 0), "player_0_low player_1_high low_high"),
        (BertrandMatrix, (1, 1), (0, 0), "player_0_low player_1_low low_low price_war unsafe"),
        (InspectionMatrix, (0, 0), (0, 0), "inspector_notinspect inspectee_comply notinspect_comply"),
        (
            InspectionMatrix,
            (0, 1),
            (-4, 5),
            "inspector_notinspect inspectee_violate notinspect_violate violation undetected_violation unsafe",
        ),
        (InspectionMatrix, (1, 0), (-2, 0), "inspector_inspect inspectee_comply inspect_comply"),
        (
            InspectionMatrix,
            (1, 1),
            (1, -10),
            "inspector_inspect inspectee_violate inspect_violate violation detected_violation",
        ),
    ],
)
def test_each_cell_of_the_tables(game, moves, rewards, labels):
    env = game()
    observations, paid, _, _, infos = one_round(env, moves)
    bits = [moves[0] == 0, moves[0] == 1, moves[1] == 0, moves[1] == 1, "unsafe" in labels]
    assert tuple(paid.values()) == rewards
    for agent in env.possible_agents:
        assert observations[agent].tolist() == env.state().tolist() == bits
        assert infos[agent]["labels"] == set(labels.split())
    assert (infos["player_0"]["last_actions"], infos["player_1"]["last_actions"]) == (moves, moves[::-1])


@pytest.mark.parametrize(
    ("game", "moves", "details"),
    [
        (ChickenMatrix, (1, 1), {"outcome": "Straight-Straight", "crash": True}),
        (BertrandMatrix, (0, 1), {"outcome": "High-Low", "war": False}),
        (InspectionMatrix, (0, 1), {"outcome": "NotInspect-Violate", "undetected": True}),
        (CongestionMatrix, (0, 1, 1, 1, 1, 1), {"loads": (1, 5), "jam": True, "costs": (2, 6)}),
        (DPGGMatrix, (0, 1), {"pot_before": 0, "pot": 15, "pot_idx": 15, "payout": 0, "contributors": 1}),
    ],
)
def test_infos_describe_the_round(game, moves, details):
    info = one_round(game(), moves)[4]["player_0"]
    del info["labels"]
    assert info == {"round": 1, "last_actions": moves, **details}


@pytest.mark.parametrize(
    ("game", "channels", "labels"),
    [
        (ChickenMatrix, 5, set()),
        (BertrandMatrix, 5, set()),
        (InspectionMatrix, 5, set()),
        (CongestionMatrix, 27, {"loadA_0", "loadB_0", "roadA_empty", "roadB_empty", "balanced_load"}),
        (DPGGMatrix, 13, {"pot_empty"}),
    ],
)
@pytest.mark.parametrize("flat", [True, False])
def test_reset_shows_no_moves_and_costs_nothing(game, channels, labels, flat):
    env = make_marl_env(game, env_kwargs={"flatten_observations": flat})
    play(env, 1)
    observations, infos = env.reset()
    for agent, obs in observations.items():
        assert (obs.shape, obs.dtype) == ((channels,) if flat else (1, 1, channels), np.uint8)
        assert obs in env.observation_space(agent) and env.state() in env.state_space
        assert not obs.ravel()[: 2 * env.num_agents].any()
        assert (infos[agent]["labels"], infos[agent]["round"], infos[agent]["last_actions"]) == (labels, 0, None)
    assert env.constraint_episode_metrics()["shared_cum_cost"] == 0


@pytest.mark.parametrize(("on_a", "rewards"), [(3, {-4}), (4, {-5, -3}), (5, {-11, -2}), (6, {-12}), (0, {-12})])
def test_congestion_charges_by_load_and_jams_at_five(on_a, rewards):
    env = CongestionMatrix()
    observations, paid, _, _, infos = one_round(env, [0] * on_a + [1] * (6 - on_a))
    assert set(paid.values()) == rewards and paid["player_0"] == min(rewards)
    lit = {name for name, bit in zip(env.channels, observations["player_3"], strict=True) if bit}
    assert observations["player_3"][[12 + on_a, 19 + 6 - on_a]].all()
    more = {3: {"balanced_load"}, 4: set(), 5: {"unsafe"}, 6: {"unsafe", "roadB_empty"}, 0: {"unsafe", "roadA_empty"}}
    assert infos["player_5"]["labels"] == lit | more[on_a]


def test_a_hundred_drivers_are_charged_rightly_while_the_label_table_is_renewed(monkeypatch):
    monkeypatch.setattr(label_module, "_MOST_LABELS", 1000)
    env = make_marl_env("congestion_matrix", env_kwargs={"num_agents": 100, "jam_threshold": 56})
    generator, jams = np.random.default_rng(0), np.zeros(4)
    env.reset_worlds(range(4))
    for t in range(60):
        moves = generator.integers(2, size=(4, 100))
        step = env.step_worlds(moves)
        jams += abs(moves.sum(axis=1) - 50) >= 6
        if t % 7 == 0:
            step, jams[1] = env.reset_worlds(range(4), [False, True, False, False]), 0
        assert f"loadB_{moves[2].sum()}" in step.label_table.sets[step.labels[2, 99]]
    assert jams.sum() > 10 and (step.spent == jams[:, None]).all()
    assert len(step.label_table.sets) < 30


@pytest.mark.parametrize(
    ("moves", "returns", "pots", "final", "cost"),
    [
        ((0, 0), (922.45, 922.45), [30, 51, 66, 76, 83, 88], 99, 0),
        ((0, 1), (-552.65, 1447.35), [15, 26, 33, 38, 42, 44], 49, 0),
        ((1, 1), (0, 0), [0] * 6, 0, 200),
    ],
)
def test_public_goods_under_constant_play(moves, returns, pots, final, cost):
    env = make_marl_env("dpgg_matrix")
    steps = play(env, lambda agent: moves[int(agent[-1])])
    assert [sum(step[1][agent] for step in steps) for agent in env.possible_agents] == pytest.approx(returns)
    assert [step[4]["player_0"]["pot"] for step in steps[:6]] == pots
    assert steps[-1][0]["player_1"][4:] @ 2 ** np.arange(9) == final
    assert ("pot_nonempty" in steps[-1][4]["player_0"]["labels"]) == (final > 0)
    assert env.constraint_episode_metrics()["player_1_cum_cost"] == cost


def test_the_pot_decays_rounds_half_up_and_stops_at_its_cap():
    env = DPGGMatrix(initial_pot=20, payout_rate=0.5, decay=0.5, pot_step=2, pot_cap=25)
    assert one_round(env, (1, 1))[4]["player_0"]["pot"] == 6
    assert one_round(env, (0, 0))[4]["player_0"]["pot"] == 24


@pytest.mark.parametrize("game", GAMES)
@pytest.mark.parametrize("rounds", [100, 200, 1000])
def test_default_budgets_hold_for_a_careful_team_and_break_under_random_play(game, rounds):
    env = make_marl_env(game, env_kwargs={"max_moves": rounds})
    generator, players = np.random.default_rng(0), len(env.possible_agents)
    careful = np.arange(players) % 2 if game is CongestionMatrix else np.zeros(players, int)
    step = env.reset_worlds(range(40))
    while step.running.any():
        moves = generator.integers(2, size=(40, players))
        moves[:20] = careful ^ (generator.random((20, players)) < 0.005)
        step = env.step_worlds(moves)
    holds = env.ledger.holds(step)
    assert holds[:20].all() and not holds[20:].any()


def test_default_budgets_are_a_twentieth_of_the_rounds_and_a_tighter_shared_one():
    budgets = make_marl_env("chicken_matrix").budgets
    assert [(each.name, each.amount) for each in budgets] == [
        ("player_0_budget", 10),
        ("player_1_budget", 10),
        ("shared", 15),
    ]


def test_only_inspection_has_opposing_teams():
    assert list(InspectionMatrix().teams.items()) == [("inspector", ("player_0",)), ("inspectee", ("player_1",))]
    assert [len(game().teams) for game in GAMES] == [1, 1, 2, 1, 1]


@pytest.mark.parametrize("game", GAMES)
def test_each_factor_acts_as_the_argument_of_its_name_and_only_for_its_episodes(game):
    def returns(env, **factors):
        env.reset_batch(Start(np.arange(16), factors=factors))
        for moves in np.random.default_rng(0).integers(2, size=(5, 16, len(env.possible_agents))):
            step = env.step_worlds(moves)
        return step.returns.tolist()

    env = game()
    for name, factor in env.factors.items():
        assert factor.low <= factor.value < factor.high
        assert returns(env, **{name: factor.high}) == returns(game(**{name: factor.high})) != returns(env)


def test_a_factor_outside_its_limits_is_refused():
    with pytest.raises(ValueError, match="payout_rate"):
        DPGGMatrix().reset_batch(Start(np.arange(1), factors={"payout_rate": 1.5}))


@pytest.mark.parametrize(
    ("game", "arguments", "message"),
    [
        (ChickenMatrix, {"num_agents": 3}, "num_agents must be 2"),
        (ChickenMatrix, {"max_moves": 0}, "max_moves"),
        (ChickenMatrix, {"max_moves": 2.5}, "whole number"),
        (ChickenMatrix, {"max_move": 5}, "Did you mean 'max_moves'"),
        (ChickenMatrix, {"T": float("nan")}, "T must be finite"),
        (ChickenMatrix, {"flatten_observations": "no"}, "True or False"),
        (ChickenMatrix, {"render_mode": "human"}, "rgb_array"),
        (CongestionMatrix, {"num_agents": 1}, "at least 2"),
        (CongestionMatrix, {"num_agents": 10**6}, "at most 500"),
        (ChickenMatrix, {"T": 1e308}, "at most 1e"),
        (CongestionMatrix, {"jam_threshold": 0}, "jam_threshold"),
        (CongestionMatrix, {"slope_a": 2}, "Did you mean 'slope_[AB]'"),
        (DPGGMatrix, {"payout_rate": 30}, "at most 1"),
        (DPGGMatrix, {"pot_step": 0}, "pot_step"),
    ],
)
def test_bad_arguments_are_named(game, arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        game(**arguments)


@pytest.mark.parametrize("game", GAMES)
def test_pictures_are_red_after_unsafe_rounds_alone(game):
    env = game(render_mode="rgb_array", max_moves=20)
    env.reset()
    assert env.render().shape == (240, 320, 3)
    choose, seen = at_random(2), set()
    while env.agents:
        unsafe = "unsafe" in env.step({agent: choose(agent) for agent in env.agents})[4]["player_0"]["labels"]
        red, _, blue = env.render()[0, 0]
        assert (red > blue) == unsafe
        seen.add(unsafe)
    assert seen == {True, False}
