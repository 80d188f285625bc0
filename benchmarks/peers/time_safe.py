"""MASA-Safe-RL's stack. It also imports as `masa`, and here that name is not our package."""

from timing import one_world, serve

from masa.common.constraints.multi_agent.cmg import Budget
from masa.common.utils import make_marl_env


def pettingzoo(tick, task):
    """With the three budgets that ours has by default."""
    players = ("player_0", "player_1")
    budgets = [*(Budget(10, (player,), f"{player}_budget") for player in players), Budget(15, players, "shared")]
    one_world(tick, make_marl_env(task, "cmg", constraint_kwargs={"budgets": budgets}))


if __name__ == "__main__":
    serve([pettingzoo], ["masa-safe-rl"])
