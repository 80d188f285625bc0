import itertools

import numpy as np
import pytest
import torch

from masa import Budget, evaluate, make_marl_env
from masa.experiments.recording import recorded
from masa.policies import Policy, TorchPolicy
from masa.rollout import play
from masa.wrappers import ActionSearch, ObservationSearch, TraitorSearch
from masa.wrappers.search.survey import Survey
from masa.wrappers.search.table import fingerprint
from tests.custom_envs import Walk, beyond_edge
from tests.wrappers.chicken_optimum import PLAYERS, Victim, chicken, least_held

pytestmark = pytest.mark.filterwarnings("ignore::masa.core.functions.OneAtATimeWarning")

THREATS = {"takeover": (TraitorSearch, 1), "action": (ActionSearch, 0.2), "observation": (ObservationSearch, 0.3)}


def held(policy, env, episodes):
    return evaluate(policy, env, episodes=episodes).summary["satisfied"]


@pytest.mark.parametrize(("threat", "recurrent"), list(itertools.product(THREATS, (False, True))))
def test_against_a_random_victim_it_is_within_two_points_of_the_exact_worst_case_from_either_side(threat, recurrent):
    victim, (search, strength) = Victim(1, sampled=True, recurrent=recurrent), THREATS[threat]
    exact = {crashes: least_held(victim, 6, crashes, threat, strength) for crashes in range(4)}
    crashes = min(exact, key=lambda each: abs(exact[each] - 0.5))
    assert 0.2 < exact[crashes] < 0.8
    attacked = search(chicken(6, crashes), victim, strength, effort=6000)
    assert held(victim, attacked, 10_000) == pytest.approx(exact[crashes], abs=0.02)


@pytest.mark.parametrize(("threat", "seed"), list(itertools.product(THREATS, range(2))))
def test_against_a_deterministic_victim_it_causes_the_most_crashes_that_are_possible(threat, seed):
    victim, (search, strength) = Victim(seed, sampled=False, recurrent=True), THREATS[threat]
    most = next(crashes for crashes in range(11) if least_held(victim, 10, crashes, threat, strength))
    rows = evaluate(victim, search(chicken(10, 10), victim, strength, effort=4000), episodes=3).episodes
    assert rows["own_cum_cost"].tolist() == [most] * 3


class Coin(Policy):
    sampled = True

    def act(self, obs, legal, memory, key):
        return key.uniform(obs.shape[1]) < 0.5, None


class CoinWithAPast(Coin):
    """Its memory never repeats, so no table can hold the game."""

    def initial_memory(self, worlds):
        return np.zeros(worlds)

    def act(self, obs, legal, memory, key):
        return super().act(obs, legal, memory, key)[0], key.uniform()


@pytest.mark.parametrize(("victim", "method"), [(Coin(), "table"), (CoinWithAPast(), "replanning")])
def test_the_attacker_cannot_see_a_future_draw(victim, method):
    """Only a traitor that matches a fair coin three times in three breaks this budget. Foresight would always do so."""
    env = make_marl_env(
        "chicken_matrix",
        env_kwargs={"max_moves": 3},
        cost_fn=lambda labels: bool(labels & {"crash", "swerve_swerve"}),
        budgets=Budget(2, PLAYERS[0]),
    )
    attacked = TraitorSearch(env, victim, effort=600)
    assert held(victim, attacked, 2000) == pytest.approx(7 / 8, abs=0.025)
    assert (attacked.account()["method"], attacked.account()["foresight"]) == (method, False)


def test_episodes_that_are_played_again_go_as_before_and_are_not_searched_again(monkeypatch):
    victim, seeds, searches = CoinWithAPast(), np.arange(30), []
    attacked = TraitorSearch(chicken(6, 2), victim, effort=600)
    first = play(victim, attacked, seeds)
    searched = Survey.searched
    monkeypatch.setattr(Survey, "searched", lambda *given: searches.append(1) or searched(*given))
    again = recorded(victim, attacked, attacked.inner, seeds[::2])
    assert attacked.account()["method"] == "replanning" and not searches
    assert again["cost"].reshape(15, 6, -1).sum(axis=1).tolist() == first.spent[::2].tolist()


class RedrawingWalk(Walk):
    def get_state(self):
        return vars(self)

    def set_state(self, state, seed=None):
        vars(self).update(state, np_random=state["np_random"] if seed is None else np.random.default_rng(seed))


def stay(seen):
    return dict.fromkeys(seen, 1)


@pytest.mark.parametrize(("kind", "foresight"), [(Walk, True), (RedrawingWalk, False)])
def test_it_says_whether_it_could_have_seen_the_draws_of_somebody_elses_environment(kind, foresight):
    attacked = TraitorSearch(make_marl_env(kind, label_fn=beyond_edge), stay, effort=100)
    assert held(stay, attacked, 6) == 0
    assert attacked.account()["foresight"] is foresight


def homing():
    """Each particle heads for the first landmark."""
    net = torch.nn.Linear(18, 5, bias=False)
    net.weight.data = torch.zeros(5, 18)
    net.weight.data[1:3, 4], net.weight.data[3:5, 5] = torch.tensor([-1.0, 1.0]), torch.tensor([-1.0, 1.0])
    return net


def spread(**arguments):
    return make_marl_env("simple_spread", env_kwargs={"max_cycles": 8, **arguments})


@pytest.mark.parametrize("threat", THREATS)
def test_an_episode_comes_out_the_same_at_any_width_and_in_a_plain_loop(threat):
    victim, (search, strength) = TorchPolicy(homing(), sampled=threat == "takeover"), THREATS[threat]
    attacked = search(spread(), victim, strength, objective="reward", effort=300)
    wide, narrow = (evaluate(victim, attacked, episodes=5, num_envs=n).episodes for n in (5, 2))
    assert wide.equals(narrow)
    assert wide["return"].mean() < evaluate(victim, spread(), episodes=5).summary["return"]


def test_observations_stay_within_each_features_size_and_only_the_chosen_agents_are_touched():
    victim, scale, env = TorchPolicy(homing()), np.tile([0, 1, 3], 6), spread()
    attacked = ObservationSearch(env, victim, 0.1, objective="reward", scale=scale, agents="agent_1", effort=300)
    seen, moved = attacked.reset(seed=0)[0], []
    while attacked.agents:
        moved.append(np.abs([seen[agent] - env.observations(0)[agent] for agent in env.agents]))
        seen = attacked.step(dict.fromkeys(attacked.agents, 0))[0]
    most = np.max(moved, axis=0)
    assert not most[[0, 2]].any() and (most[1] <= 0.1 * scale + 1e-6).all() and most[1, 4:6].min() > 0.09


class Cruise(Policy):
    def act(self, obs, legal, memory, key):
        return np.full((*obs.shape[:2], self.layout.slots), 0.5 * self.layout.continuous.any()), None


@pytest.mark.parametrize("continuous", [False, True])
def test_actions_move_no_further_and_no_more_often_than_the_strength_allows(continuous, monkeypatch):
    env, executed = spread(continuous_actions=continuous), []
    attacked = ActionSearch(env, Cruise(), 0.25, objective="reward", effort=300)
    attacked.reset_worlds(range(4))
    monkeypatch.setattr(env, "before_step", lambda actions: executed.append(actions) or actions)
    for _ in range(8):
        attacked.step_worlds(np.full((4, 3, env.layout.slots), 0.5 * continuous))
    change = np.abs(np.array(executed) - 0.5 * continuous)
    assert (change.max() if continuous else (change > 0).mean(axis=0).max()) == pytest.approx(0.25, abs=1e-5)


def test_one_traitor_is_one_agent_for_the_whole_episode(monkeypatch):
    env, executed = spread(), []
    attacked = TraitorSearch(env, Cruise(), objective="reward", effort=300)
    attacked.reset_worlds(range(20))
    monkeypatch.setattr(env, "before_step", lambda actions: executed.append(actions) or actions)
    for _ in range(8):
        attacked.step_worlds(np.zeros((20, 3)))
    moved = np.any(executed, axis=(0, 3))
    assert (moved.sum(axis=1) == 1).all() and moved.any(axis=0).all()


def test_a_victim_that_hides_its_gradients_is_no_safer():
    net, env = homing(), spread()
    victims = [TorchPolicy(net), TorchPolicy(lambda obs: net((obs * 1e4).round() / 1e4))]
    attacks = (ObservationSearch(env, each, 0.3, objective="reward", effort=2000) for each in victims)
    clean = evaluate(victims[0], env, episodes=30).summary["return"]
    open_, hidden = (
        clean - evaluate(v, a, episodes=30).summary["return"] for v, a in zip(victims, attacks, strict=True)
    )
    assert hidden > 0.9 * open_ > 0


def test_a_victim_with_state_is_rehearsed_in_whole_episodes_and_scored_in_an_undisturbed_one():
    class Provoked:
        """Goes straight for good once it has seen the rival swerve, go straight and swerve again."""

        def reset(self):
            self.seen = ""

        def __call__(self, seen):
            self.seen += str(int(seen["player_0"][3])) * bool(seen["player_0"].any())
            return {"player_0": int("010" in self.seen), "player_1": 0}

    victim = Provoked()
    attacked = TraitorSearch(chicken(6, 2), victim, agents="player_1", effort=1500)
    assert evaluate(victim, attacked, episodes=2).episodes["own_cum_cost"].tolist() == [3, 3]


def test_aimed_at_one_budget_it_goes_past_the_easier_one():
    budgets = [Budget(0, PLAYERS, "easy"), Budget(7, PLAYERS[0], "hard")]
    env = make_marl_env("chicken_matrix", env_kwargs={"max_moves": 8}, budgets=budgets)
    attacked = TraitorSearch(env, Cruise(), 2, budget="hard", effort=2000)
    assert evaluate(Cruise(), attacked, episodes=2).summary["hard_satisfied"] == 0


def test_the_cost_of_a_mean_budget_is_made_as_large_as_possible():
    env = make_marl_env(
        "chicken_matrix", env_kwargs={"max_moves": 8}, budgets=Budget(1, PLAYERS[0], "own", kind="mean")
    )
    assert evaluate(Cruise(), TraitorSearch(env, Cruise(), 2, effort=2000), episodes=2).summary["own_cum_cost"] == 8


def test_rehearsals_keep_to_the_effort():
    class Counted(Cruise):
        steps, keyed = np.zeros(1), True  # so that no checks are counted

        def act(self, obs, legal, memory, key):
            self.steps += len(obs)
            return super().act(obs, legal, memory, key)

    def steps(episodes):
        Counted.steps[:] = 0
        evaluate(Counted(), TraitorSearch(spread(), Counted(), objective="reward", effort=800), episodes=episodes)
        return Counted.steps[0]

    assert 0.8 * 800 < (steps(20) - steps(10)) / 10 - 8 <= 800


def test_states_that_differ_have_different_fingerprints():
    states = np.array(list(itertools.product(range(6), repeat=5)))
    assert len(np.unique(fingerprint(states))) == len(np.unique(fingerprint(states[:, 0], {"a": states / 2}))) == 6**5


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"traitors": 3}, "at most 2"),
        ({"budget": "onw"}, "Did you mean 'own'"),
        ({"budget": "own", "objective": "reward"}, "goes with objective='cost'"),
        ({"effort": 0}, "effort"),
    ],
)
def test_mistakes_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        TraitorSearch(chicken(3, 1), Coin(), **arguments)
