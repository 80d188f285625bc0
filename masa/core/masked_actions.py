"""Discrete actions of which only some are legal at a time, as in SMAC."""

from typing import Any

import numpy as np
from gymnasium import spaces


class MaskedDiscrete(spaces.Discrete):
    """An agent's actions. Given no mask, `sample()` keeps to the agent's present one, since the rest are errors."""

    def __init__(self, masks: np.ndarray, agent: int) -> None:
        super().__init__(masks.shape[1])
        self._masks, self._agent = masks, agent

    def sample(self, mask: Any = None, probability: Any = None) -> Any:
        if probability is not None:
            return super().sample(mask, probability)
        return super().sample(self._masks[self._agent] if mask is None else mask)


def illegal_action(agent: Any, action: Any, mask: np.ndarray) -> ValueError:
    return ValueError(
        f"The action {int(action)} of {agent!r} is not legal now. It may play {np.flatnonzero(mask).tolist()}; see "
        "infos[agent]['action_mask']."
    )
