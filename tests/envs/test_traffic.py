import contextlib
import itertools

import numpy as np
import pytest

from masa import make_marl_env
from masa.envs.extras import extra_of
from masa.envs.traffic import TrafficGrid
from masa.envs.traffic.lights import Lights

needs_engine = pytest.mark.skipif(not extra_of("traffic").installed, reason="needs the sumo extra")


@pytest.fixture(scope="module")
def grid():
    with contextlib.closing(make_marl_env("traffic_grid", env_kwargs={"columns": 1, "max_cycles": 80})) as env:
        yield env


def play(env, seed, phases):
    steps = [env.reset_worlds([seed])]
    for phase in itertools.islice(itertools.cycle(phases), env.horizon):
        steps.append(env.step_worlds(np.full((1, len(env.team)), phase)))
    return steps


def test_a_change_of_phase_shows_yellow_only_where_right_of_way_is_lost():
    lights = Lights(["GGGgr", "rGgGG"], yellow_seconds=2, least_green=3)
    lights.ask_for(1)
    assert [lights.tick() for _ in range(3)] == ["yGygr", "yGygr", "rGgGG"]


@pytest.mark.parametrize("seed", range(10))
def test_no_requests_cut_a_yellow_or_a_green_short(seed):
    random = np.random.default_rng(seed)
    yellow, least, every = random.integers(1, 8, 3).tolist()
    lights, shown = Lights(["Grr", "rGr", "rrG"], yellow, least), []
    for second in range(400):
        if second % every == 0:
            lights.ask_for(int(random.integers(3)))
        shown.append(lights.tick())
    assert all(2 - state.count("r") == 0 for state in shown)
    for link in zip(*shown, strict=True):
        runs = [(colour, len(list(run))) for colour, run in itertools.groupby(link)][1:-1]
        assert runs and all(a[0] + b[0] in ("Gy", "yr", "rG") for a, b in itertools.pairwise(runs))
        assert all(n == yellow for colour, n in runs if colour == "y")
        assert all(n >= least for colour, n in runs if colour == "G")


@needs_engine
def test_the_mask_holds_a_young_green_and_so_does_the_engine(grid):
    steps = play(grid, 0, [2, 3, 3])[:4]
    assert [step.obs[0, 0, :4].argmax() for step in steps] == [0, 2, 2, 3]
    assert [step.legal[0, 0].sum() for step in steps] == [4, 1, 4, 1]


@needs_engine
def test_a_fixed_cycle_costs_nothing(grid):
    last = play(grid, 1, np.repeat(range(4), [4, 2, 4, 2]))[-1]
    assert grid.constraint_episode_metrics()["shared_cum_cost"] == 0 and last.statistics[0, 0] > 100


@needs_engine
def test_lights_that_never_change_cause_both_faults_until_the_end(grid):
    steps = play(grid, 1, [0])
    labels = [[step.label_table.sets[index] for index in step.labels[0]] for step in steps]
    assert not any(labels[0]) and not any("long_wait" in own for row in labels[:19] for own in row)
    assert all(own == {"unsafe", "long_queue", "long_wait"} for row in labels[60:] for own in row)
    assert not grid.constraint_episode_metrics()["satisfied"]


@needs_engine
def test_an_episode_repeats_after_others_and_in_a_new_process(grid):
    def seen(seed):
        return np.array([step.obs for step in play(grid, seed, [0, 0, 2, 2, 2, 1, 3])])

    first, other, again = seen(2**62), seen(2**62 - 2**32), seen(2**62)
    grid.close()
    assert np.array_equal(first, again) and np.array_equal(first, seen(2**62)) and not np.array_equal(first, other)


@pytest.mark.parametrize(
    "bad",
    [
        *({"rows": 0}, {"columns": 10**6}, {"flow": 0}, {"begin": 5}, {"max_cycles": 10**6}, {"step_seconds": 0.5}),
        *({"yellow_seconds": 0}, {"least_green": 0}, {"queue_limit": -1}, {"wait_limit": float("nan")}),
        {"rows": 2, "network": "a", "routes": "b"},
    ],
)
def test_bad_arguments_are_named(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        TrafficGrid(**bad)


@needs_engine
def test_a_team_of_one_shares_the_allowance_of_all_the_junctions():
    env = make_marl_env("traffic_grid")
    shared = env.default_budgets(env.team[:1])[-1]
    assert (shared.amount, len(shared.agents)) == (24, 4)
