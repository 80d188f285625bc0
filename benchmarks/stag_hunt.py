"""The figures of docs/environments/stag-hunt.md, in CPU time. Run it with OMP_NUM_THREADS=1 and NUMBA_NUM_THREADS=1."""

import runpy
import sys
import time
from unittest import mock

import numpy as np
from figures import learning, random, run, save_picture

from masa import make_marl_env
from masa.envs.stag_hunt import MarkovStagHunt

ID = "markov_stag_hunt"
CROWDED = {"grid_size": (3, 4), "num_agents": 3, "num_stags": 3, "stag_move_prob": 0.7}


def same_step(theirs, ours, actions):
    """Whether the original, put in our state, gives the rewards and ending of ours and a state that ours can give."""
    planes = ours.state().reshape(*ours.grid_size, -1).transpose(2, 0, 1)
    *players, plants, stags, _ = ([tuple(cell) for cell in np.argwhere(plane).tolist()] for plane in planes)
    theirs.agent_positions = {agent: cell for agent, (cell,) in zip(ours.agents, players, strict=True)}
    theirs.plants, theirs.stags = set(plants), set(stags)
    copies = 20_000
    futures = ours.fork(np.zeros(copies, int), np.arange(1, copies + 1))
    possible = futures.step_worlds(np.tile(list(actions.values()), (copies, 1))).obs
    (seen, *outcome, infos), (_, *own_outcome, own_infos) = theirs.step(actions), ours.step(actions)
    return (
        (possible == np.array(list(seen.values()))).all(axis=(1, 2)).any()
        and outcome == own_outcome
        and all(own_infos[a] == infos[a] | {"labels": theirs.label_fn(seen[a])} for a in infos)
    )


def means(env, episodes):
    """Of random play: the length and the plants and stags won, each with its standard error."""
    choose, rows = np.random.default_rng(0), []
    for seed in range(episodes):
        infos, steps = env.reset(seed=seed)[1], 0
        while env.agents:
            infos, steps = env.step({agent: choose.integers(5) for agent in env.agents})[4], steps + 1
        rows.append([steps, *map(infos["player_0"]["results"].get, ("plants_harvested", "stags_hunted"))])
    errors = np.std(rows, axis=0) / episodes**0.5
    return ", ".join(f"{mean:.3f} ± {error:.3f}" for mean, error in zip(np.mean(rows, axis=0), errors, strict=True))


def compare(options):
    """`--original` is MASA-Safe-RL's markov_stag_hunt.py. Its package has our name, so its renderer is left out."""
    with mock.patch.dict(sys.modules, {"masa.envs.multiagent.tabular.renderers.markov_stag_hunt": mock.Mock()}):
        original = runpy.run_path(options.original)["MarkovStagHunt"]
    choose = np.random.default_rng(0)
    for arguments in ({}, CROWDED):
        theirs, ours, agreed = original(**arguments), MarkovStagHunt(**arguments), []
        while len(agreed) < 500:
            theirs.reset(seed=len(agreed)), ours.reset(seed=len(agreed))
            while ours.agents:
                agreed.append(same_step(theirs, ours, {agent: choose.integers(5) for agent in ours.agents}))
        print(f"{arguments}: {sum(agreed)} of {len(agreed)} steps agree")
        for name, env in (("original", theirs), ("ours", ours)):
            print(f"  {name}: {means(env, options.episodes)}")


def speed(options):
    env, actions = make_marl_env(ID), np.random.default_rng(0).integers(5, size=(200, 4096, 2))
    step, steps = env.reset_worlds(np.arange(4096)), 0
    env.step_worlds(actions[0])  # compiles
    began = time.process_time()
    for each in actions:
        steps += step.running.sum()
        step = env.step_worlds(each)
        if step.running.mean() < 0.8:
            step = env.reset_worlds(step.seeds + 4096, ~step.running)
    print(f"{steps / (time.process_time() - began):,.0f} steps/s")


def picture(options):
    env = make_marl_env(ID, env_kwargs={"render_mode": "rgb_array"})
    env.reset(seed=3)
    choose, first = np.random.default_rng(0), env.render()
    while env.agents:
        env.step({agent: choose.integers(5) for agent in env.agents})
    save_picture("stag_hunt", np.hstack([first, env.render()]))


if __name__ == "__main__":
    run(__doc__, [ID], [random, learning, compare, speed, picture], episodes=1000, original={})
