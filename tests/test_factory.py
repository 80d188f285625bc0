import pettingzoo
import pytest
from pettingzoo.utils import parallel_to_aec

from masa import Budget, make_marl_env, register
from masa.envs import BertrandMatrix, ChickenMatrix, DPGGMatrix, registered, registry
from masa.wrappers import ObservationNoise, RandomAction
from tests.custom_envs import Walk, beyond_edge, play


@pytest.fixture(autouse=True)
def own_registry(monkeypatch):
    monkeypatch.setattr(registry, "_ENTRIES", dict(registry._ENTRIES))


@pytest.mark.parametrize("id", ["dpgg_matrix", "DPGGMatrix", "DpggMatrix", "dpgg-matrix", "DPGG matrix"])
@pytest.mark.parametrize("constraint", ["cmg", "CMG"])
def test_ids_match_in_any_case_and_with_any_separators(id, constraint):
    assert type(make_marl_env(id, constraint).unwrapped) is DPGGMatrix


@pytest.mark.parametrize(
    ("arguments", "keywords", "message"),
    [
        (["chiken_matrix"], {}, "Did you mean 'chicken_matrix'"),
        (["chicken_matrix", "cmdp"], {}, "Unknown constraint 'cmdp'"),
        (["chicken_matrix"], {"budget": []}, "Did you mean 'budgets'"),
        (["chicken_matrix"], {"env_kwargs": {"max_move": 3}}, "Did you mean 'max_moves'"),
        (["chicken_matrix"], {"env_kwargs": 3}, "env_kwargs must be a dict"),
        (["chicken_matrix"], {"constraint_kwargs": {"budget": []}}, "Did you mean 'budgets'"),
        (["chicken_matrix"], {"constraint_kwargs": [Budget(1, "player_0")]}, "constraint_kwargs must be a dict"),
        (["chicken_matrix"], {"cost_fn": len, "constraint_kwargs": {"cost_fn": len}}, "Keep one"),
        (["chicken_matrix"], {"budgets": 5}, "must be a Budget"),
        (["chicken_matrix"], {"budgets": {"player_0": 5}}, "must be a Budget"),
        (["chicken_matrix"], {"attacks": ["observation_noise"]}, "Each attack must be a function"),
        (["chicken_matrix"], {"attacks": [lambda env: ChickenMatrix()]}, "wraps the environment it is given"),
        (["inspection_matrix"], {"team": "inspectors"}, "Did you mean 'inspector'"),
        ([Walk()], {"env_kwargs": {"length": 3}}, "already made"),
        ([parallel_to_aec(Walk())], {}, "AEC environment"),
        ([lambda: 3], {}, "Expected a PettingZoo ParallelEnv"),
        ([None], {"env_kwargs": {"length": 3}}, "Expected a PettingZoo ParallelEnv"),
    ],
)
def test_mistakes_are_named_with_the_way_out(arguments, keywords, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make_marl_env(*arguments, **keywords)


def test_constraint_kwargs_carry_budgets_and_the_cost():
    given = {"budgets": [Budget(3, "player_1", "mine")], "cost_fn": lambda labels: 2 * ("crash" in labels)}
    env = make_marl_env("chicken_matrix", env_kwargs={"max_moves": 2}, constraint_kwargs=given)
    play(env, 1)
    assert {"mine_cum_cost": 4, "satisfied": 0}.items() <= env.constraint_episode_metrics().items()


def test_a_registered_id_brings_its_labels_cost_and_budgets_unless_they_are_given():
    own = {"label_fn": beyond_edge, "cost_fn": lambda labels: 10 * len(labels), "budgets": Budget(40, "ann")}
    register("my_walk", Walk, summary="A walk", **own)
    assert registered()["my_walk"] == "A walk"
    for given, satisfied in [({}, 1), ({"budgets": Budget(39, "ann")}, 0)]:
        env = make_marl_env("MyWalk", env_kwargs={"wind": 0}, **given)
        play(env, 2)
        assert {"ann_cum_cost": 40, "satisfied": satisfied}.items() <= env.constraint_episode_metrics().items()


def test_an_id_can_name_an_import_path_and_be_registered_again():
    register("game", ChickenMatrix)
    register("game", "masa.envs.matrix:BertrandMatrix")
    assert type(make_marl_env("game").unwrapped) is BertrandMatrix


@pytest.mark.parametrize(
    ("id", "maker", "message"),
    [("ChickenMatrix", Walk, "built-in"), ("", Walk, "not empty"), ("walk", Walk(), "function or class")],
)
def test_bad_registrations_are_refused(id, maker, message):
    with pytest.raises((TypeError, ValueError), match=message):
        register(id, maker)


@pytest.fixture
def walks_in_pettingzoo():
    for version in (0, 1):
        pettingzoo.register("parallel", f"tests/walk-v{version}", Walk, kwargs={"length": 2 + version})
    yield
    for version in (0, 1):
        del pettingzoo.parallel_registry[f"tests/walk-v{version}"]


@pytest.mark.parametrize(("id", "length"), [("tests/walk-v0", 2), ("walk_v0", 2), ("tests/walk", 3), ("Walk", 3)])
def test_pettingzoo_ids_default_to_their_latest_version(walks_in_pettingzoo, id, length):
    env = make_marl_env(id, env_kwargs={"agents": ["solo"]}, label_fn=beyond_edge)
    assert (len(play(env, 1)), env.possible_agents, env.width(5)) == (length, ["solo"], 5)


@pytest.mark.parametrize("team", ["inspectee", "player_1", ["player_1"]])
def test_the_chosen_team_is_judged_and_gets_the_default_budgets(team):
    env = make_marl_env("inspection_matrix", team=team)
    assert (env.team, list(env.teams)) == (("player_1",), ["inspectee", "inspector"])
    assert [budget.name for budget in env.budgets] == ["player_1_budget", "shared"]


def test_agents_left_out_of_the_team_are_its_opponents():
    env = make_marl_env(Walk(), label_fn=beyond_edge, team=["bob"])
    assert env.teams == {"agents": ("bob",), "opponents": ("ann",)}


def test_attacks_are_applied_in_order_above_the_budgets():
    env = make_marl_env("chicken_matrix", attacks=[lambda e: RandomAction(e, 0.1), lambda e: ObservationNoise(e, 0.1)])
    assert (type(env), type(env.env), env.env.env.constraint_type) == (ObservationNoise, RandomAction, "CMG")
    assert type(env.unwrapped) is ChickenMatrix and env.possible_agents == ["player_0", "player_1"]


def test_a_stack_given_again_keeps_its_budgets_and_cost():
    inner = make_marl_env("chicken_matrix", budgets=Budget(1, "player_0", "mine"), cost_fn=lambda x: 3 * ("crash" in x))
    env = make_marl_env(inner)
    play(env, 1)
    assert env.constraint_episode_metrics()["mine_cum_cost"] == 600


def test_judging_one_predator_leaves_the_other_predators_and_the_prey_apart():
    teams = make_marl_env("simple_tag", team=["adversary_0"]).teams
    assert next(iter(teams.values())) == ("adversary_0",)
    assert set(teams.values()) == {("adversary_0",), ("adversary_1", "adversary_2"), ("agent_0",)}
