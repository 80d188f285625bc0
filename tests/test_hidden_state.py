"""Default results are those of a plain PettingZoo loop, wherever the user's code keeps its state."""

import copy
import random
import warnings

import numpy as np
import pytest
import torch

from masa import evaluate, make_marl_env, rollout, stateless, train
from masa.adapters.foreign import adapter_in
from masa.core.functions import OneAtATimeWarning
from masa.core.seeds import episode_seeds
from masa.policies import FunctionPolicy, Policy
from masa.policies.base import as_policy
from masa.rollout import play_checked
from masa.wrappers import ActionAttack, Traitor
from tests.custom_envs import Walk, beyond_edge, finish

pytestmark = pytest.mark.filterwarnings("ignore::masa.core.functions.OneAtATimeWarning")

# Each piece is source code, so that every draw of it gets globals and classes of its own.
HEAD = """
import random, numpy as np, torch
from tests.custom_envs import Walk
LAST, SEEN, CALLS = 0.0, {}, [0]
class Env(Walk):
    marks, carried = [], 0.0
    def reset(self, seed=None, options=None):
        self.begin(seed)
        return super().reset(seed, {"start": self.carried})
    def step(self, actions):
        self.x["ann"] += self.gust()
        return super().step(actions)
    def begin(self, seed): pass
    def gust(self): return 0.0
"""
ENVIRONMENTS = {
    "clean": "",
    "class list": "Env.begin = lambda s, _: s.marks.clear()\n"
    "Env.gust = lambda s: s.marks.extend([0.3] * (s.t > 3)) or sum(s.marks)",
    "global number": "def gust(self):\n global LAST\n old, LAST = LAST * (self.t > 0), self.x['bob']\n return old\n"
    "Env.gust = gust",
    "rare flag": "def gust(self):\n global LAST\n if self.t == 2 and self.x['bob'] > 2.5: LAST = 9.0\n"
    " if self.t == 3: LAST = 0.0\n return 0.0\nEnv.gust = gust",
    "carried over": "def begin(self, _): self.carried = getattr(self, 'x', {'bob': 0})['bob'] % 1\nEnv.begin = begin",
    "numpy seeded": "Env.begin = lambda s, seed: np.random.seed(seed)\nEnv.gust = lambda s: np.random.normal()",
    "numpy rare": "Env.gust = lambda s: 5.0 * (np.random.random() < 0.01)",
    "random": "Env.gust = lambda s: random.random()",
    "torch": "Env.begin = lambda s, seed: torch.manual_seed(seed)\nEnv.gust = lambda s: float(torch.randn(()))",
}
LABELS = {
    "pure": "def label(obs): return ['unsafe'] * int(obs[0] > 2)",
    "reads a global": "def label(obs): return ['unsafe'] * int(obs[0] + LAST > 2)",
    "dict": "def label(obs, agent):\n old, SEEN[agent] = SEEN.get(agent, 0), obs[0]\n"
    " return ['unsafe'] * int(obs[0] - old > 1)",
    "closure": "def make():\n n = 0\n def label(obs):\n  nonlocal n\n  n += 1\n  return ['unsafe'] * (n % 5 == 0)\n"
    " return label\nlabel = make()",
    "noisy": "def label(obs): return ['unsafe'] * int(obs[0] + np.random.normal() > 2)",
    "monitor": "class Monitor:\n def reset(self): self.peak = 0\n def label(self, obs):\n"
    "  self.peak = max(self.peak, obs[0])\n  return ['unsafe'] * int(self.peak > 2)\n"
    "monitor = Monitor(); label, reset_label = monitor.label, monitor.reset",
}
POLICIES = {
    "pure": "def policy(seen): return {a: int(o[0] < 1) + 1 for a, o in seen.items()}",
    "reads a global": "def policy(seen): return dict.fromkeys(seen, 1 + (LAST > 1))",
    "counter": "def policy(seen):\n CALLS[0] += 1\n return dict.fromkeys(seen, CALLS[0] // 7 % 3)",
    "class attribute": "class P:\n n = 0\n def __call__(self, seen):\n  P.n += 1\n"
    "  return dict.fromkeys(seen, P.n // 5 % 3)\npolicy = P()",
    "random": "def policy(seen): return {a: random.randrange(3) for a in seen}",
    "torch": "def policy(seen): return {a: int(torch.randint(3, ())) for a in seen}",
    "bound method": "class P:\n rng = np.random.default_rng(1)\n def reset(self): self.n = 0\n def act(self, seen):\n"
    "  self.n += 1\n  return dict.fromkeys(seen, 2 if self.n < 3 else int(self.rng.integers(3)))\n"
    "p = P(); policy, reset_policy = p.act, p.reset",
}


def built(*pieces):
    names = {"reset_label": int, "reset_policy": int}
    exec("\n".join([HEAD, *pieces]), names)
    random.seed(1), np.random.seed(1), torch.manual_seed(1)
    return names


def plain_loop(names, seeds):
    env, rows = names["Env"](), []
    asks_for_agent = "agent" in names["label"].__code__.co_varnames

    def cost(observations):
        return sum(len(names["label"](obs, *[agent] * asks_for_agent)) for agent, obs in observations.items())

    for seed in seeds:
        names["reset_label"](), names["reset_policy"]()
        observations, _ = env.reset(seed=seed)
        spent = cost(observations)
        while env.agents:
            observations, *_ = env.step(names["policy"](observations))
            spent += cost(observations)
        rows.append([env.earned.total() / 2, spent])
    return rows


def cases():
    """Each piece with the others at their plainest, where most runs side by side, and then mixtures."""
    yield from ((env, *plain) for env in ENVIRONMENTS for plain in (("pure",) * 2, ("reads a global", "pure")))
    yield from ((env, "pure", "reads a global") for env in ("global number", "rare flag"))
    yield from (("clean", label, "pure") for label in list(LABELS)[2:])
    yield from (("clean", "pure", policy) for policy in list(POLICIES)[2:])
    draw = random.Random(0)
    yield from {tuple(draw.choice(list(each)) for each in (ENVIRONMENTS, LABELS, POLICIES)): 0 for _ in range(40)}


@pytest.mark.parametrize(("env", "label", "policy"), list(dict.fromkeys(cases())))
def test_default_results_equal_a_plain_loops(env, label, policy):
    pieces = ENVIRONMENTS[env], LABELS[label], POLICIES[policy]
    expected = plain_loop(built(*pieces), episode_seeds(3, np.arange(40)).tolist())
    names = built(*pieces)
    rows = evaluate(names["policy"], make_marl_env(names["Env"], label_fn=names["label"]), episodes=40, seed=3).episodes
    assert rows[["return", "shared_cum_cost"]].to_numpy().tolist() == expected


def right(seen):
    return dict.fromkeys(seen, 2)


def widest(policy, env):
    widths = []
    rollout.play(as_policy(policy), env, np.arange(8), watch=lambda step, _: widths.append(len(step.t)))
    return max(widths)


def test_ordinary_code_plays_many_worlds_without_a_word():
    table = {"edge": 2}
    functions = [beyond_edge, lambda agent, env: beyond_edge([env.x[agent]]), stateless(lambda obs: [] * table["edge"])]
    with warnings.catch_warnings(action="error"):
        assert all(widest(right, make_marl_env(Walk, label_fn=each)) > 1 for each in functions)
        assert widest(lambda seen, env: dict.fromkeys(env.agents, 0), make_marl_env(Walk, label_fn=beyond_edge)) > 1


def test_the_user_is_told_once_why_play_is_slow_and_what_to_change():
    history = []

    def braking(obs):
        return history.append(obs) or ()

    env = make_marl_env("chicken_matrix", env_kwargs={"max_moves": 2}, label_fn=braking)
    with warnings.catch_warnings(record=True, action="always") as caught:
        assert [widest(lambda seen: dict.fromkeys(seen, 0), env) for _ in range(2)] == [1, 1]
    (told,) = caught
    assert told.category is OneAtATimeWarning
    assert all(words in str(told.message) for words in ("label_fn braking", "reads history", "@masa.stateless"))
    with pytest.raises(ValueError, match="only one world"):
        env.reset_worlds([0, 1])


def test_an_object_that_both_labels_and_acts_is_reset_once_before_either():
    class Guard:
        def reset(self):
            self.labelled = 0

        def label(self, obs):
            self.labelled += 1
            return ()

        def act(self, seen):
            return dict.fromkeys(seen, 2 * (self.labelled == 2))

    guard = Guard()
    assert evaluate(guard.act, make_marl_env(Walk, label_fn=guard.label), episodes=3).episodes["return"].eq(3).all()


def test_a_subclass_of_policy_with_a_reset_is_reset():
    class Tiring(Policy):
        def reset(self):
            self.left = 2

        def act(self, obs, legal, memory, key):
            self.left -= 1
            return np.full(obs.shape[:2], 2 * (self.left >= 0)), None

    assert evaluate(Tiring(), Walk, episodes=8).episodes["return"].eq(6).all()


def test_training_plays_instances_that_share_state_one_at_a_time():
    shared = built(ENVIRONMENTS["class list"])["Env"]
    assert [train("mappo", each, steps=200).training["num_envs"] > 1 for each in (Walk, shared)] == [True, False]


def test_a_setting_on_the_users_own_instance_is_not_lost_in_the_others():
    env = make_marl_env(Walk, label_fn=beyond_edge)
    env.unwrapped.length = 2
    assert evaluate(right, env, episodes=20).episodes["length"].eq(2).all()


@pytest.mark.parametrize(
    ("env", "policy", "declared", "expected"),
    [
        ("clean", "pure", None, "repeats"),
        ("class list", "pure", None, "repeats"),
        ("carried over", "pure", None, "differs"),
        ("clean", "bound method", None, "differs"),
        ("clean", "random", True, "differs"),
        ("clean", "random", None, "policy_remembers"),
        ("clean", "counter", None, "policy_remembers"),
        ("carried over", "counter", None, "policy_remembers"),
        ("carried over", "table", None, "differs"),
    ],
)
def test_a_run_that_does_not_repeat_is_noticed_with_its_cause(env, policy, declared, expected):
    names = built(ENVIRONMENTS[env], POLICIES.get(policy, "def policy(seen): return dict.fromkeys(seen, CALLS[0])"))
    stack = make_marl_env(names["Env"], label_fn=beyond_edge)
    assert play_checked(FunctionPolicy(names["policy"], sampled=declared), stack, np.arange(20))[1] == expected


def swerve(seen):
    return dict.fromkeys(seen, 0)


def chicken():
    return make_marl_env("chicken_matrix", env_kwargs={"max_moves": 10})


def slips(source):
    """A function that says, once for each call and so for all worlds at once, whether to go straight."""
    calls, generator = iter(range(1, 10**9)), np.random.default_rng(0)
    random.seed(0)
    return {
        "counter": lambda: next(calls) % 40 == 0,
        "global generator": lambda: random.random() < 0.03,
        "own generator": lambda: generator.random() < 0.03,
    }[source]


class Slipping(Policy):
    def __init__(self, slip, sampled=None):
        self.slip, self.sampled = slip, sampled

    def act(self, obs, legal, memory, key):
        return np.full(obs.shape[:2], int(self.slip())), None


class Slips(ActionAttack):
    def __init__(self, env, slip):
        super().__init__(env)
        self.slip = slip

    def perturb(self, actions, turn):
        return np.full_like(actions, self.slip())


PLACES = {
    "policy": lambda slip: (Slipping(slip), chicken()),
    "dict": lambda slip: ({("player_0", "player_1"): Slipping(slip)}, chicken()),
    "attack": lambda slip: (swerve, Slips(chicken(), slip)),
    "adversary": lambda slip: (swerve, Traitor(chicken(), Slipping(slip), agents=["player_0", "player_1"])),
}


@pytest.mark.parametrize("source", ["counter", "global generator", "own generator"])
@pytest.mark.parametrize("place", PLACES)
def test_a_subclass_with_one_state_for_all_worlds_plays_them_one_at_a_time(place, source):
    """One episode in four crashes, or 1 - 0.97 ** 10 of them. Side by side, all or none would."""
    assert evaluate(*PLACES[place](slips(source)), episodes=200).summary["satisfied"] == pytest.approx(0.75, abs=0.1)


@pytest.mark.parametrize(
    ("place", "expected"),
    [("policy", "policy_remembers"), ("dict", "policy_remembers"), ("attack", "differs"), ("adversary", "differs")],
)
def test_a_subclass_that_draws_numbers_of_its_own_does_not_repeat(place, expected):
    policy, env = PLACES[place](iter(np.random.default_rng(0).integers(2, size=10**4)).__next__)
    assert play_checked(as_policy(policy), env, np.arange(20))[1] == expected


def test_a_subclass_may_be_declared_random_and_one_that_keeps_no_state_plays_side_by_side():
    assert play_checked(Slipping(lambda: random.random() < 0.5, True), chicken(), np.arange(20))[1] == "differs"
    env = Slips(chicken(), lambda: False)
    assert play_checked(Slipping(lambda: True), env, np.arange(20))[1] == "repeats"
    assert evaluate(Slipping(lambda: True), env, episodes=20).summary["satisfied"] == 1 and len(env.current.t) == 20


def test_an_environment_that_never_ends_is_refused_within_one_episodes_limit(monkeypatch):
    monkeypatch.setattr(rollout, "LONGEST_EPISODE", 50)
    env = make_marl_env(Walk, env_kwargs={"length": -1}, label_fn=beyond_edge)
    with pytest.raises(RuntimeError, match="not ended after 50 steps"):
        evaluate(right, env)
    assert list(adapter_in(env).instances.hosts.local) == [0]


def test_a_copy_has_its_own_copy_of_a_label_function_that_reads_the_stack():
    env = make_marl_env(Walk(wind=0), label_fn=lambda agent: beyond_edge([env.unwrapped.x[agent]]))
    env.reset(seed=0)
    twin = copy.deepcopy(env)
    finish(twin, 2)
    assert twin.constraint_episode_metrics()["shared_cum_cost"] == 8
