"""Spaces as JSON, so that a saved or served policy knows what it observes and how it acts."""

from typing import Any

import numpy as np
from gymnasium import spaces

from masa.core.layout import Layout


def _bound(values: np.ndarray) -> list[Any]:
    """One entry where all are equal. JSON has no infinity, so that is written as text."""
    flat = values.ravel()
    kept = flat[:1] if (flat == flat[:1]).all() else flat
    return [value if np.isfinite(value) else str(value) for value in kept.tolist()]


def space_to_json(space: spaces.Space) -> dict[str, Any]:
    if isinstance(space, spaces.Dict):
        return {"type": "dict", "parts": [[key, space_to_json(part)] for key, part in space.items()]}
    if isinstance(space, spaces.Tuple):
        return {"type": "tuple", "parts": [space_to_json(part) for part in space.spaces]}
    if isinstance(space, spaces.Box):
        bounds = {"low": _bound(space.low), "high": _bound(space.high)}
        return {"type": "box", "shape": list(space.shape), "dtype": str(space.dtype), **bounds}
    if isinstance(space, spaces.Discrete):
        return {"type": "discrete", "n": int(space.n), "start": int(space.start)}
    if isinstance(space, spaces.MultiDiscrete):
        return {"type": "multi_discrete", "n": space.nvec.tolist(), "start": space.start.tolist()}
    if isinstance(space, spaces.MultiBinary):
        return {"type": "multi_binary", "shape": list(space.shape)}
    return {"type": "other"}


def space_from_json(form: dict[str, Any]) -> spaces.Space:
    match form["type"]:
        case "dict":
            return spaces.Dict([(key, space_from_json(part)) for key, part in form["parts"]])
        case "tuple":
            return spaces.Tuple([space_from_json(part) for part in form["parts"]])
        case "box":
            low, high = (np.resize(np.array(form[end], form["dtype"]), form["shape"]) for end in ("low", "high"))
            return spaces.Box(low, high, dtype=form["dtype"])
        case "discrete":
            return spaces.Discrete(form["n"], start=form["start"])
        case "multi_discrete":
            return spaces.MultiDiscrete(form["n"], start=form["start"])
        case "multi_binary":
            return spaces.MultiBinary(form["shape"])
    return spaces.Space()


def layout_to_json(layout: Layout) -> list[dict[str, Any]]:
    return [
        {
            "agent": agent if isinstance(agent, int) else str(agent),
            "observation_space": space_to_json(observation.space),
            "action_space": space_to_json(action.space),
        }
        for agent, observation, action in zip(layout.agents, layout.observations, layout.actions, strict=True)
    ]


def layout_from_json(form: list[dict[str, Any]]) -> Layout:
    return Layout(
        *(
            {each["agent"]: space_from_json(each[kind]) for each in form}
            for kind in ("observation_space", "action_space")
        )
    )
