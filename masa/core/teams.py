"""Who plays with whom, and whose return is reported."""

from collections.abc import Mapping, Sequence
from typing import Any

from masa.core.checks import known_agents, unknown

Teams = dict[str, tuple[Any, ...]]


def checked_teams(teams: Mapping[str, Any] | None, agents: Sequence[Any]) -> Teams:
    """`teams` with every agent in exactly one. Without any, all agents are one team."""
    if teams is None:
        return {"agents": tuple(agents)}
    checked = {str(name): known_agents(team, agents) for name, team in teams.items()}
    for agent in agents:
        if (found := sum(agent in team for team in checked.values())) != 1:
            raise ValueError(f"{agent!r} is in {found} teams of {checked}. Put each agent in exactly one.")
    return checked


def members(teams: Teams, name: Any) -> tuple[Any, ...]:
    """The agents that a name stands for: a team's, an agent itself, or a tuple of agents."""
    agents = [agent for team in teams.values() for agent in team]
    if name in agents:
        return (name,)
    if isinstance(name, str) and name not in teams:
        raise ValueError(unknown("team or agent", name, [*teams, *agents]))
    return teams[name] if isinstance(name, str) else known_agents(name, agents)


def judging(teams: Teams, team: Any, agents: Sequence[Any]) -> Teams:
    """`teams` with `team` first, which makes it the judged one. A list of agents is split off from the rest."""
    if isinstance(team, str) and team not in agents:
        if team not in teams:
            raise ValueError(unknown("team", team, teams))
        return {team: teams[team]} | teams
    judged = known_agents(team, agents)
    for name, declared in teams.items():
        if set(declared) == set(judged):
            return {name: declared} | teams
    rest = {name: left for name, own in teams.items() if (left := tuple(each for each in own if each not in judged))}
    if len(rest) > 1:  # rivals must not become team-mates, who would learn from one reward
        return {"judged": judged} | {"others" if name == "judged" else name: left for name, left in rest.items()}
    return dict(zip(("agents", "opponents"), (judged, *rest.values()), strict=False))
