"""Values measured by running the original, cts198859/deeprl_network at c279b1f. Returns are summed over vehicles."""

import numpy as np
import pytest

from masa import make_marl_env
from masa.envs import PlatoonCatchup, PlatoonSlowdown

KINDS = {"catchup": PlatoonCatchup, "slowdown": PlatoonSlowdown}
SEATS = np.arange(8)
SCRIPTS = {
    **{f"all {action}": lambda t, action=action: np.full(8, action) for action in range(4)},
    "cycle": lambda t: (t + SEATS) % 4,
    "lead": lambda t: np.where(SEATS == 0, 3, 2),
}

# Scenario, start ratio, script; returns in training and in evaluation; the crash as the return before it, its step
# and the vehicle that struck; the episode's length and least headway.
EPISODES = [
    ("catchup", 2, "all 0", -240000.000, -240000.000, None, 600, 20.0000),
    ("catchup", 2, "all 1", -250066.225, -247784.541, (-47784.541, 96, 1), 120, 0.5951),
    ("catchup", 2, "all 2", -240000.000, -240000.000, None, 600, 20.0000),
    ("catchup", 2, "all 3", -46522.954, -46522.930, None, 600, 9.9484),
    ("catchup", 2, "cycle", -333262.929, -320298.364, (-88298.364, 212, 5), 240, 0.9088),
    ("catchup", 2, "lead", -22413.597, -22413.597, None, 600, 18.2539),
    ("catchup", 1.5, "all 3", -10279.498, -10279.498, None, 600, 15.6578),
    ("catchup", 2.5, "all 3", -96531.102, -95941.415, None, 600, 7.1724),
    ("slowdown", 2, "all 0", -430222.651, -427053.616, (-163053.616, 88, 0), 120, 0.5753),
    ("slowdown", 2, "all 1", -431384.056, -428700.759, (-404700.759, 238, 4), 240, 0.5227),
    ("slowdown", 2, "all 2", -628427.621, -608391.322, (-352391.322, 209, 0), 240, 0.9866),
    ("slowdown", 2, "all 3", -245674.672, -245674.672, None, 600, 19.1837),
    ("slowdown", 2, "cycle", -720060.951, -706351.370, (-330351.370, 314, 6), 360, 0.8215),
    ("slowdown", 2, "lead", -558358.472, -538586.198, (-338586.198, 216, 1), 240, 0.9740),
    ("slowdown", 1.5, "all 3", -61113.714, -61113.714, None, 600, 19.5934),
    ("slowdown", 2.5, "all 3", -754269.479, -754222.376, None, 600, 8.9038),
]


def steps_of(env, script, worlds=1):
    steps = [env.reset_worlds(np.arange(worlds))]
    while steps[-1].running.any():
        steps.append(env.step_worlds(np.broadcast_to(script(len(steps) - 1), (worlds, 8))))
    return steps


@pytest.mark.parametrize(("name", "ratio", "script", "training", "evaluation", "crash", "length", "least"), EPISODES)
def test_whole_episodes(name, ratio, script, training, evaluation, crash, length, least):
    penalised = steps_of(KINDS[name](start_ratio=ratio, headway_penalty=5), SCRIPTS[script])
    assert penalised[-1].returns.sum() == pytest.approx(training, abs=1e-3)
    env = KINDS[name](start_ratio=ratio)
    steps = steps_of(env, SCRIPTS[script])
    last = steps[-1]
    assert last.returns.sum() == pytest.approx(evaluation, abs=1e-3) and last.t[0] == length
    assert last.statistics[0] == pytest.approx([float(crash is None), least, evaluation / length], abs=5e-5)
    assert (last.truncated if crash is None else last.terminated).all()
    collisions = [
        t for t, step in enumerate(steps) if any("collision" in env.label_table.sets[i] for i in step.labels[0])
    ]
    if crash is None:
        assert not collisions
    else:
        before, when, vehicle = crash
        assert collisions == [when] and np.flatnonzero(env.state()[:8] < 1).tolist() == [vehicle]
        assert steps[when - 1].returns.sum() == pytest.approx(before, abs=1e-3)


@pytest.mark.parametrize(
    ("name", "observation", "rewards", "headways", "speeds"),
    [
        (
            "catchup",
            [0, 0, 2, 1, 0],
            [-400.18781, -360.16730],
            [38.75, 21.048166, 20.180577],
            [17.5, 15.642662, 15.095975],
        ),
        ("slowdown", [1, 0, -2, 0, 0], [-1745.50010, -1255.99833], [20.999164, 20, 20], [27.5, 27.5, 27.5]),
    ],
)
def test_the_first_ten_steps(name, observation, rewards, headways, speeds):
    env = make_marl_env(f"platoon_{name}", env_kwargs={"start_ratio": 2})
    assert env.reset(seed=0)[0]["vehicle_0"].tolist() == observation
    earned = [sum(env.step(dict.fromkeys(env.agents, 3))[1].values()) for _ in range(10)]
    assert earned[::9] == pytest.approx(rewards, abs=1e-5)
    assert env.state()[:3] == pytest.approx(headways, abs=2e-6)
    assert env.state()[8:11] == pytest.approx(speeds, abs=2e-6)


@pytest.mark.parametrize(
    ("name", "per_step", "crashes"),
    [
        ("catchup", [-434.67, -1833.02, -434.67, -81.35], [0, 51, 0, 0]),
        ("slowdown", [-2652.39, -2717.33, -2193.84, -495.09], [51, 51, 44, 0]),
    ],
)
def test_constant_actions_over_evenly_spaced_starts(name, per_step, crashes):
    env = KINDS[name]()
    env._ratios = np.linspace(1.5, 2.5, 51).take
    for action in range(4):
        free, _, reward = steps_of(env, SCRIPTS[f"all {action}"], 51)[-1].statistics.T
        assert reward.mean() == pytest.approx(per_step[action], abs=0.005) and 51 - free.sum() == crashes[action]


@pytest.mark.parametrize(("name", "per_step", "crashing"), [("catchup", -1350, 0.97), ("slowdown", -2060, 0.95)])
def test_random_play_agrees_within_the_noise_of_the_originals_100_episodes(name, per_step, crashing):
    generator = np.random.default_rng(0)
    free, _, reward = steps_of(KINDS[name](), lambda t: generator.integers(4, size=(500, 8)), 500)[-1].statistics.T
    for ours, theirs in ((reward, per_step), (1 - free, crashing)):
        assert ours.mean() == pytest.approx(theirs, abs=2.5 * ours.std() * np.sqrt(1 / 100 + 1 / 500))
