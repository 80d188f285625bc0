"""Spaces as JSON, so that a saved or served policy knows what it observes and how it acts."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from gymnasium import spaces

from masa.core.actions import ActionCodec
from masa.core.agent_spaces import AgentSpaces
from masa.core.observations import leaves

_MOST_VALUES = 2**25


def _name_to_json(name: Any) -> Any:
    """An agent's id or a Dict's key, in a form that equals it when read back if there is one."""
    if isinstance(name, tuple):
        return [_name_to_json(part) for part in name]
    return int(name) if isinstance(name, int | np.integer) and str(name) == str(int(name)) else str(name)


def _name_from_json(form: Any) -> Any:
    return tuple(map(_name_from_json, form)) if isinstance(form, list) else form


def _bound(values: np.ndarray) -> list[Any]:
    """Write a Box's bound as a list, of one entry if all are equal. JSON has no infinity, so that becomes text."""
    flat = values.ravel()
    kept = flat[:1] if (flat == flat[:1]).all() else flat
    return [value if np.isfinite(value) else str(value) for value in kept.tolist()]


def _bound_from_json(form: dict[str, Any], end: str) -> np.ndarray:
    return np.broadcast_to(np.array(form[end], form["dtype"]), math.prod(form["shape"])).reshape(form["shape"]).copy()


def space_to_json(space: spaces.Space) -> dict[str, Any]:
    if isinstance(space, spaces.Dict):
        return {"type": "dict", "parts": [[_name_to_json(key), space_to_json(part)] for key, part in space.items()]}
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
            return spaces.Dict([(_name_from_json(key), space_from_json(part)) for key, part in form["parts"]])
        case "tuple":
            return spaces.Tuple([space_from_json(part) for part in form["parts"]])
        case "box":
            low, high = (_bound_from_json(form, end) for end in ("low", "high"))
            return spaces.Box(low, high, dtype=form["dtype"])
        case "discrete":
            return spaces.Discrete(form["n"], start=form["start"])
        case "multi_discrete":
            return spaces.MultiDiscrete(form["n"], start=form["start"])
        case "multi_binary":
            return spaces.MultiBinary(form["shape"])
        case "other":
            return spaces.Space()
    raise ValueError(f"there is no type of space {form['type']!r}")


def _size(form: dict[str, Any]) -> float:
    """How many values a space flattens to, found without building it."""
    if "parts" in form:
        return sum(_size(part[1] if form["type"] == "dict" else part) for part in form["parts"])
    return float(np.abs(np.array(form.get("n", 1), float)).sum() * math.prod(abs(n) for n in form.get("shape", ())))


def _check_size(sizes: list[float]) -> None:
    # Every agent is padded to the widest.
    if not max(sizes) * len(sizes) <= _MOST_VALUES:
        raise ValueError(f"they hold more than {_MOST_VALUES:,} values")


def layout_to_json(layout: AgentSpaces) -> list[dict[str, Any]]:
    return [
        {
            "agent": _name_to_json(agent),
            "observation_space": space_to_json(observation.space),
            "action_space": space_to_json(action.space),
        }
        for agent, observation, action in zip(layout.agents, layout.observations, layout.actions, strict=True)
    ]


def layout_from_json(form: list[dict[str, Any]]) -> AgentSpaces:
    """Raises ValueError for any other form. Absurd sizes are refused before memory is taken for them."""
    try:
        found = []
        for kind in ("observation_space", "action_space"):
            _check_size([_size(each[kind]) for each in form])
            found.append({_name_from_json(each["agent"]): space_from_json(each[kind]) for each in form})
        _check_size([sum(ActionCodec(agent, space).choices) for agent, space in found[1].items()])
        return AgentSpaces(*found)
    # Gymnasium checks the arguments of its spaces with assert.
    except (ArithmeticError, AssertionError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise ValueError(f"The description of the spaces is damaged: {error!r}.") from error


def _parts(space: spaces.Space) -> list[tuple[str, int]]:
    """The name and the size of each part, in the order in which they are flattened."""
    arrays = spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary
    return [
        ("/".join(map(str, path)), spaces.flatdim(part)) for path, part in leaves(space) if isinstance(part, arrays)
    ]


def check_same_spaces(known: AgentSpaces, here: AgentSpaces, agents: Iterable[Any]) -> None:
    """Raise a ValueError unless each value means for these `agents` of `here` what it means in `known`.

    Bounds and dtypes of observations may differ, since attacks widen them, and a space may have been flattened.
    """
    index = {str(agent): a for a, agent in enumerate(known.agents)}
    for agent in agents:
        if str(agent) not in index:
            raise ValueError(f"The policy knows the agents {list(index)}, and not {agent!r}. Use its own environment.")
        a, b = index[str(agent)], here.index[agent]
        pairs = [
            (known.observations[a].space, here.observations[b].space),
            (known.actions[a].space, here.actions[b].space),
        ]
        parts = [(_parts(old), _parts(new)) for old, new in pairs]
        rearranged = any(old != new and min(len(old), len(new)) > 1 for old, new in parts)
        images = (known.observations[a].images, here.observations[b].images)
        rearranged |= all(images) and images[0] != images[1]
        if rearranged or known.signature(known.agents[a]) != here.signature(agent):
            raise ValueError(
                f"The policy was made for other spaces: {agent!r} observed {pairs[0][0]} and acted in {pairs[1][0]}, "
                f"and here has {pairs[0][1]} and {pairs[1][1]}. Use the environment, arguments and wrappers that it "
                "was made for."
            )
