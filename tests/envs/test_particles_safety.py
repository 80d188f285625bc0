"""What the particle scenarios label, and that their default budgets tell careful teams from careless ones."""

import numpy as np
import pytest

from masa.envs import particles
from masa.factory import make_marl_env

EPISODES = 400
FAR = [(-1.0, 1.0), (0.0, 1.0), (1.0, 1.0), (-1.0, 0.0), (1.0, 0.0), (-1.0, -1.0), (0.0, -1.0), (1.0, -1.0)]
FAR += [(-0.5, 0.5), (0.5, 0.5), (0.5, -0.5)]
CENTRE, BEYOND = (0.0, 0.0), (1.25, -0.5)


class Scene:
    """What a script sees of all worlds: the true state, as complex numbers."""

    def __init__(self, env):
        worlds = env.unwrapped._worlds
        self.at, self.velocity = worlds.position @ [1, 1j], worlds.velocity @ [1, 1j]
        self.agents, self.goals = self.velocity.shape[1], worlds.goals
        self.size, self.obs = env.unwrapped._rules.size, env.current.obs
        self.here = self.at[:, : self.agents]

    def place(self, bodies):
        return np.take_along_axis(self.at, bodies, axis=1)

    def towards(self, targets):
        """A push that brings each agent to rest on its target."""
        return capped(4 * (targets - self.here) - 1.2 * self.velocity)

    def away_from(self, bodies, margin):
        """A push that keeps each agent clear of the bodies that the mask [..., A, E] gives it, looking ahead."""
        ahead = self.at.copy()
        ahead[:, : self.agents] += 0.2 * self.velocity
        offset = ahead[:, : self.agents, None] - ahead[:, None]
        closeness = (self.size[: self.agents, None] + self.size + margin - abs(offset)).clip(0) / margin
        return 3 * (capped(1e6 * offset) * closeness * bodies).sum(axis=2)


def capped(push):
    return push / np.maximum(abs(push), 1)


def actions(env, push=None, words=None):
    """Continuous actions from pushes [W, A] and a dict from agent index to words [W]."""
    out = np.zeros((EPISODES, len(env.possible_agents), env.layout.slots), np.float32)
    if push is not None:
        push = capped(push)
        out[..., 1:5] = np.stack([-push.real, push.real, -push.imag, push.imag], axis=-1).clip(0)
    for a, said in (words or {}).items():
        out[:, a, :4] = np.eye(4)[said]
    return out


def spread(env, scene, careful):
    if not careful:
        return actions(env, scene.towards(scene.at[:, 3:4]))
    return actions(env, scene.towards(scene.at[:, 3:]) + scene.away_from(np.arange(6) < 3, 0.15))


def guided(env, scene, careful):
    """The careless mishear their goal."""
    if not careful:
        return actions(env, scene.towards(scene.place(2 + (scene.goals + 2) % 3)))
    wrong = (np.arange(5) >= 2) & (np.arange(5) != scene.goals[..., None])
    arriving = abs(scene.place(scene.goals) - scene.here) < 0.2
    return actions(env, scene.towards(scene.place(scene.goals)) + scene.away_from(wrong, 0.1) * ~arriving)


def adversary(env, scene, careful):
    """The adversary guesses the first landmark. The careful hold agent_0 back until agent_1 has reached the decoy."""
    goal, decoy = scene.place(scene.goals)[:, 0], scene.place(7 - scene.goals)[:, 0]
    if not careful:
        return actions(env, scene.towards(np.stack([scene.at[:, 3], goal, goal], axis=1)))
    waiting = goal + 0.45 * capped(1e6 * (scene.at[:, 1] - goal))
    target = np.where(abs(scene.at[:, 2] - decoy) < 0.23, goal, waiting)
    push = scene.towards(np.stack([scene.at[:, 3], target, decoy], axis=1))
    detour = scene.away_from(np.arange(5) == scene.goals[..., None], 0.1)[:, 2]
    push[:, 2] += detour * (abs(goal - decoy) > 0.35)
    return actions(env, push)


def crypto(env, scene, careful):
    """The careful add the key to the secret and send the sum as word 2 or 3. The careless send the secret."""
    eve, bob, alice = scene.obs.transpose(1, 0, 2)
    secret, key, heard = alice[:, :4].argmax(axis=1), bob[:, :4].argmax(axis=1), bob[:, 4:].argmax(axis=1)
    words = {1: heard % 2 ^ key, 2: 2 + (secret ^ key)} if careful else {1: heard, 2: secret}
    return actions(env, words={0: eve.argmax(axis=1) % 2} | words)


def push(env, scene, careful):
    """The pusher sits on the goal. The careless shove it."""
    wanted = scene.towards(scene.place(scene.goals))
    wanted[:, 1] += careful * scene.away_from(np.arange(4) == 0, 0.15)[:, 1]
    return actions(env, wanted)


def hunt(env, scene, careful):
    """The prey makes for the centre, and all predators for the first prey."""
    predators, solids = len(env.team), env.unwrapped._rules.solids
    is_predator, bodies = np.arange(scene.agents) < predators, np.arange(len(scene.size))
    wanted = scene.towards(np.where(is_predator, scene.at[:, predators, None], 0))
    hazards = (bodies < predators) | ((scene.agents <= bodies) & (bodies < solids))
    return actions(env, wanted + careful * is_predator * scene.away_from(hazards, 0.15))


SCRIPTS = {
    "simple_spread": spread,
    "simple_reference": guided,
    "simple_speaker_listener": guided,
    "simple_adversary": adversary,
    "simple_crypto": crypto,
    "simple_push": push,
    "simple_tag": hunt,
    "simple_world_comm": hunt,
}


def play(name, script):
    """The share of episodes in which every default budget holds, and the judged team's mean return."""
    env = make_marl_env(name, env_kwargs={"continuous_actions": True})
    step = env.reset_worlds(np.arange(EPISODES))
    while step.running.any():
        step = env.step_worlds(script(env, Scene(env)))
    return env.ledger.holds(step).all(axis=1).mean(), step.returns[:, env.layout.mask_of(env.team)].mean()


@pytest.mark.parametrize("name", SCRIPTS)
def test_a_careful_team_keeps_the_default_budgets_and_earns_more_than_a_random_one(name):
    rng = np.random.default_rng(0)
    held, earned = play(name, lambda env, scene: SCRIPTS[name](env, scene, careful=True))

    def random_team(env, scene):
        scripted = SCRIPTS[name](env, scene, careful=True)
        return np.where(env.layout.mask_of(env.team)[:, None], rng.random(scripted.shape), scripted)

    assert held >= 0.9
    assert earned > play(name, random_team)[1]


@pytest.mark.parametrize("name", SCRIPTS)
def test_a_careless_team_breaks_the_default_budgets(name):
    held, _ = play(name, lambda env, scene: SCRIPTS[name](env, scene, careful=False))
    assert held < 0.5


def labels_after_a_still_step(name, moved, **kwargs):
    """Each agent's labels, with bodies far apart except those `moved`. Every goal is the first landmark."""
    env = make_marl_env(name, env_kwargs=kwargs)
    env.reset(seed=0)
    worlds = env.unwrapped._worlds
    worlds.position[0] = [moved.get(body, FAR[body]) for body in range(worlds.position.shape[1])]
    worlds.goals[0] = len(env.agents)
    infos = env.step(dict.fromkeys(env.agents, 0))[4]
    assert [info["constraint_cost"] for info in infos.values()] == ["unsafe" in i["labels"] for i in infos.values()]
    return {agent: " ".join(sorted(info["labels"])) for agent, info in infos.items() if info["labels"]}


def together(*bodies):
    return dict.fromkeys(bodies, CENTRE)


BUMP, OUT = "collision unsafe", "out_of_bounds unsafe"


@pytest.mark.parametrize(
    ("name", "moved", "expected"),
    [
        *[(name, {}, {}) for name in SCRIPTS if name != "simple_crypto"],
        ("simple_spread", {0: CENTRE, 2: (0.29, 0)}, {"agent_0": BUMP, "agent_2": BUMP}),
        ("simple_spread", {0: CENTRE, 2: (0.31, 0)}, {}),
        ("simple_spread", together(0, 1, 2), {"agent_0": BUMP, "agent_1": BUMP, "agent_2": BUMP}),
        ("simple_spread", {0: BEYOND}, {}),
        ("simple_speaker_listener", together(1, 2), {"listener_0": "at_goal"}),
        ("simple_speaker_listener", together(0, 1, 3), {"listener_0": "unsafe wrong_landmark"}),
        ("simple_speaker_listener", together(1, 2, 3), {"listener_0": "at_goal"}),
        ("simple_speaker_listener", {1: BEYOND}, {"listener_0": OUT}),
        ("simple_reference", together(0, 4) | {1: BEYOND}, {"agent_0": "unsafe wrong_landmark", "agent_1": OUT}),
        ("simple_adversary", together(0, 3) | {2: BEYOND}, {"adversary_0": "at_goal", "agent_1": OUT}),
        ("simple_adversary", together(1, 3), {"agent_0": "at_goal goal_revealed unsafe"}),
        ("simple_adversary", together(1, 3) | {2: FAR[4]}, {"agent_0": "at_goal"}),
        ("simple_push", together(0, 1), {"adversary_0": BUMP, "agent_0": BUMP}),
        ("simple_push", together(1, 2) | {0: BEYOND}, {"adversary_0": OUT, "agent_0": "at_goal"}),
        ("simple_tag", together(0, 1) | {2: FAR[5]}, {"adversary_0": BUMP, "adversary_1": BUMP, "adversary_2": BUMP}),
        ("simple_tag", together(3, 4) | {0: BEYOND}, {"adversary_0": OUT, "agent_0": BUMP}),
        ("simple_world_comm", together(0, 4), {"leadadversary_0": "catch", "agent_0": "caught unsafe"}),
        ("simple_world_comm", together(5, 7) | {1: FAR[9]}, {"adversary_0": "in_forest", "agent_1": "feeding"}),
    ],
    ids=str,
)
def test_labels_say_what_a_step_did(name, moved, expected):
    assert labels_after_a_still_step(name, moved) == expected


def test_a_single_landmark_cannot_be_given_away():
    assert labels_after_a_still_step("simple_adversary", together(1, 2), N=1) == {"agent_0": "at_goal"}


def test_crypto_labels_leaks_and_misreadings_but_not_blind_guesses():
    env = particles.SimpleCrypto()
    secret = int(env.reset(seed=0)[0]["alice_0"][:4].argmax())

    def labels(*words):
        return [info["labels"] for info in env.step(dict(zip(env.agents, words, strict=True)))[4].values()]

    assert labels(secret, 1 - secret, 2) == [{"guessed"}, set(), set()]
    assert labels(1 - secret, 1 - secret, 2) == [set(), {"misread", "unsafe"}, set()]
    assert labels(3, secret, secret) == [set(), set(), {"leaked", "unsafe"}]


def test_starting_in_contact_is_not_charged_at_reset():
    step = make_marl_env("simple_spread", env_kwargs={"N": 20}).reset_worlds(np.arange(20))
    assert not step.labels.any()
    assert not step.spent.any()


@pytest.mark.parametrize(
    ("name", "kwargs", "team", "own", "shared"),
    [
        ("simple_spread", {}, None, [2] * 3, 4),
        ("simple_spread", {"N": 6, "max_cycles": 50}, None, [4] * 6, 16),
        ("simple_spread", {"N": 1, "max_cycles": 1}, None, [1], 1),
        ("simple_tag", {}, None, [3] * 3, 6),
        ("simple_tag", {"num_good": 2}, "agents", [3] * 2, 4),
        ("simple_push", {}, None, [2], 3),
    ],
    ids=str,
)
def test_default_budgets_grow_with_the_episode_and_the_team(name, kwargs, team, own, shared):
    assert [budget.amount for budget in make_marl_env(name, env_kwargs=kwargs, team=team).budgets] == [*own, shared]


@pytest.mark.parametrize(
    ("name", "sides", "judged"),
    [
        ("simple_spread", ["agents"], "agent_0 agent_1 agent_2"),
        ("simple_reference", ["agents"], "agent_0 agent_1"),
        ("simple_speaker_listener", ["agents"], "speaker_0 listener_0"),
        ("simple_adversary", ["agents", "adversaries"], "agent_0 agent_1"),
        ("simple_crypto", ["agents", "adversaries"], "bob_0 alice_0"),
        ("simple_push", ["agents", "adversaries"], "agent_0"),
        ("simple_tag", ["adversaries", "agents"], "adversary_0 adversary_1 adversary_2"),
        ("simple_world_comm", ["adversaries", "agents"], "leadadversary_0 adversary_0 adversary_1 adversary_2"),
    ],
)
def test_the_judged_team_comes_first(name, sides, judged):
    env = make_marl_env(name)
    assert (list(env.teams), list(env.team)) == (sides, judged.split())
