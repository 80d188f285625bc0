"""Playing while learning."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from masa.core.batched import BatchedEnv
from masa.core.choosing import random_actions
from masa.core.seeds import episode_seeds, stream_id
from masa.core.step import Played, Step
from masa.core.turn import Memory, Turn
from masa.learners.buffers import Batch
from masa.learners.learner import Learner, has_images
from masa.policies.base import Player
from masa.policies.trained import TrainedPolicy
from masa.rollout import results

_STREAM = stream_id("exploration")
_KEPT = ("legal", "alive", "truncated", "running", "t", "spent", "budget_spent", "rule_states")
_LARGEST = 1e16  # variances of sums of such values still fit in float32


def _check_size(what: str, values: np.ndarray) -> None:
    """Refuse what would otherwise surface later as a diverged run, with the blame on the learning rate."""
    for extreme in (values.min(initial=0), values.max(initial=0)):
        if not abs(extreme) <= _LARGEST:
            raise ValueError(
                f"The environment gave {extreme:g} in {what}, and a learner needs finite values within "
                f"{_LARGEST:g}. Clip or scale them."
            )


def _as_bytes(values: np.ndarray) -> np.ndarray:
    """`values` as bytes if that loses nothing. The space cannot tell, since an attack may have moved the pixels."""
    with np.errstate(invalid="ignore"):
        narrow = values.astype(np.uint8)
    return narrow if np.array_equal(narrow, values) else values


class Collector:
    """Runs W worlds through training episodes, and starts the next one in each world that finishes."""

    def __init__(self, env: BatchedEnv, policy: TrainedPolicy, frozen: Player | None, seed: int, worlds: int) -> None:
        self.env, self.policy, self.frozen, self.seed = env, policy, frozen, seed
        self.episodes = np.arange(worlds)
        """[W] the number of the episode in each world. It and `steps` are as of the last batch that was committed."""
        self.steps = 0
        self._memory = Memory(policy.initial_memory)
        self._has_images = has_images(env)
        self._row: dict[str, Any] = {}

    def start(self) -> None:
        """Begin the episodes in `episodes`."""
        step = self.env.reset_worlds(episode_seeds(self.seed, self.episodes, training=True))
        self._row = self._state(step, np.zeros((*step.alive.shape, 2)))

    def collect(self, rows: int, learners: Sequence[Learner], device: torch.device) -> tuple[Batch, list[Played]]:
        """A batch of `rows` + 1 rows, the last without an action, and the episodes that ended in it."""
        played, finished = [], []
        self._steps, self._episodes = self.steps, self.episodes.copy()
        episodes = self._episodes
        for _ in range(rows):
            before = step = self.env.current
            row = self._row | self._decide(learners)
            row["reward"] = np.zeros(step.reward.shape, np.float32)
            if running := int(np.count_nonzero(before.running)):
                step = self.env.step_worlds(self.env.layout.clipped(row["actions"]))
                _check_size("a reward", step.reward)
                row["reward"] = step.reward.astype(np.float32)
                self._steps += running
                if (ended := np.flatnonzero(before.running & ~step.running)).size:
                    finished.append(results(step, ended))
            if running < len(episodes):
                episodes[~before.running] = episodes.max() + 1 + np.arange(len(episodes) - running)
                step = self.env.reset_worlds(episode_seeds(self.seed, episodes, training=True), ~before.running)
            played.append(row)
            latest = np.stack([row["reward"], row["recent"][..., 0]], axis=-1)
            self._row = self._state(step, latest * (step.t > 0)[:, None, None])
        return self._batch([*played, played[-1] | self._row], device), finished

    def commit(self) -> None:
        """Count the latest batch as learned from."""
        self.steps, self.episodes = self._steps, self._episodes

    def preview(self, device: torch.device) -> Batch:
        """One row with the shapes that batches will have, without playing it."""
        layout, worlds = self.env.layout, len(self.episodes)
        row = self._row | {"actions": np.zeros((worlds, *layout.choices.shape), np.float32)}
        if (memory := self.policy.initial_memory(worlds)) is not None:
            row["memory"] = memory
        return self._batch([row | {"reward": np.zeros(row["alive"].shape, np.float32)}], device)

    def _state(self, step: Step, recent: np.ndarray) -> dict[str, Any]:
        row = {name: getattr(step, name) for name in _KEPT}
        floats = {"obs": step.obs, "state": self.env.state_worlds(), "recent": recent}
        _check_size("an observation", floats["obs"])
        _check_size("its state", floats["state"])
        row |= {name: values.astype(np.float32, copy=False) for name, values in floats.items()}
        return row | {name: _as_bytes(row[name]) for name in ("obs", "state") if self._has_images}

    def _batch(self, rows: list[dict[str, Any]], device: torch.device) -> Batch:
        if any(row["legal"] is not None for row in rows):
            all_legal = self.env.layout.all_legal
            everything = np.broadcast_to(all_legal, (len(self.episodes), *all_legal.shape))
            rows = [row if row["legal"] is not None else row | {"legal": everything} for row in rows]
        rows = [{name: value for name, value in row.items() if value is not None} for row in rows]
        batch = Batch.stacked(rows, device)
        batch["actions"] = batch["actions"].float()
        return batch

    def _decide(self, learners: Sequence[Learner]) -> dict[str, Any]:
        turn, layout = Turn(self.env, None), self.env.layout
        memory, key = self._memory.read(turn), turn.draws_of(_STREAM)
        scores, following = self.policy.scores(turn.obs, memory)
        self._memory.write(turn, following)
        actions = np.zeros((turn.size, *layout.choices.shape), layout.action_dtype)
        if self.frozen is not None and turn.step.running.any():
            actions = self.frozen.actions()
        for learner in learners:
            spread = learner.exploring(scores, turn.legal)
            own = self.policy.unclipped(*((scores, turn.legal, None) if spread is None else (spread, turn.legal, key)))
            if chance := learner.randomness():
                at_random = key.uniform(len(layout.agents), 1) < chance
                own = np.where(at_random, random_actions(layout, turn.legal, key), own)
            actions[:, learner.indices] = own[:, learner.indices]
        return {"memory": memory, "scores": scores, "actions": actions}
