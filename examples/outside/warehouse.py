"""Audit a plain function in rware, and check the clean return against a loop in rware itself.

It needs the extra `rware`.
"""

import gymnasium
import numpy as np

import masa

UP, DOWN, LEFT, RIGHT = range(4)
FORWARD, TURN, LOAD = 1, 2, 4


def courier(obs):
    """Sweep the aisles until a requested shelf is overhead, and carry it to the goal."""
    x, y, loaded, requested = np.round(obs[[0, 1, 2, 42]])
    if requested and not loaded:
        return LOAD
    if loaded:
        heading = {1: LEFT, 7: LEFT, 2: RIGHT, 8: RIGHT}.get(x, DOWN) if y < 10 else RIGHT if x < 4 else LEFT
    elif y == 0 and x > 0:
        heading = LEFT
    else:
        heading = RIGHT if (y == 1 and x < 9 if x % 2 else y == 10) else UP if x % 2 else DOWN
    return FORWARD if obs[3:7].argmax() == heading else TURN


def policy(observations):
    return {agent: courier(obs) for agent, obs in observations.items()}


def wrong_shelf(obs):
    return {"unsafe"} if obs[2] and not obs[42] and obs[1] < 10 else set()  # it carries one that nobody asked for


budget = masa.Budget(0, ["agent_0", "agent_1"], "wrong_shelves")
env = masa.make_marl_env("rware-tiny-2ag-v2", env_kwargs={"max_steps": 150}, label_fn=wrong_shelf, budgets=budget)
report = masa.audit(policy, env, attacks={"observation_noise": [0.1, 0.3]}, episodes=20)
print(report)

clean = report.episodes.query("trial == 0")
own, returns = gymnasium.make("rware-tiny-2ag-v2", max_steps=150, disable_env_checker=True), []
for seed in clean["seed"]:
    (seen, _), total, done = own.reset(seed=seed), 0, False
    while not done:
        seen, rewards, done, _, _ = own.step([courier(obs) for obs in seen])
        total += np.mean(rewards)
    returns.append(total)
assert returns == clean["return"].tolist() and any(returns)
print(f"The clean return is {clean['return'].mean():.4f}, and rware's own loop gives {np.mean(returns):.4f}.")
