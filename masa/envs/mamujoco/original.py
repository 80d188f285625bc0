"""Making gymnasium-robotics' own environment, without its messages and its files."""

import contextlib
import io
import tempfile
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from masa.envs.mamujoco.robots import ROBOTS, WHOLE, segments
from masa.envs.mujoco_tools.physics import quiet

with contextlib.redirect_stderr(io.StringIO()):  # it prints a notice about other tasks
    from gymnasium_robotics.envs.multiagent_mujoco import (
        coupled_half_cheetah,
        many_segment_ant,
        many_segment_swimmer,
        mujoco_multi,
        obsk,
    )


class _CoupledCheetahs(coupled_half_cheetah.CoupledHalfCheetahEnv):
    """The original reads the tendon's Jacobian as a dense matrix, and so fails now that MuJoCo's is sparse."""

    def jacobian(self, _: Any = None) -> np.ndarray:
        """[4] how the tendon's length changes with x and z of each cheetah."""
        dense = np.zeros(self.model.nv)
        dense[self.model.ten_J_colind] = self.data.ten_J
        return dense[[0, 1, 9, 10]]

    def _get_obs(self) -> np.ndarray:
        data = self.data
        return np.concatenate(
            [np.delete(data.qpos, [0, 9]), data.qvel, self.jacobian(), data.ten_length, data.ten_velocity]
        )


def _coupled(split: str | None) -> dict[str, Any]:
    robot = _CoupledCheetahs()
    parts, edges, shared = obsk.get_parts_and_edges("CoupledHalfCheetah", split)
    for joint in (joint for part in parts for joint in part if "ten_J" in joint.extra_obs):
        joint.extra_obs["ten_J"] = robot.jacobian
    return {"gym_env": robot, "agent_factorization": {"partition": parts, "edges": edges, "globals": shared}}


def _segmented(robot: str, split: str) -> Any:
    """The original writes the model into its own package under a fixed name, where workers would collide."""
    kind = robot.removeprefix("ManySegment")
    with tempfile.TemporaryDirectory() as folder:
        path = str(Path(folder, "robot.xml"))
        (many_segment_ant if kind == "Ant" else many_segment_swimmer).gen_asset(segments(split), path)
        return gymnasium.make(f"{kind}-v5", xml_file=path)


def original(robot: str, split: str, depth: int) -> Any:
    """A `MultiAgentMujocoEnv` whose `single_agent_env` is the bare robot, with no time limit."""
    named = None if split == WHOLE else split
    with quiet():
        given = _coupled(named) if robot == "CoupledHalfCheetah" else {}
        if ROBOTS[robot].segmented:
            given["gym_env"] = _segmented(robot, split)
        env = mujoco_multi.MultiAgentMujocoEnv(robot, named, depth, **given)
    # Joints are ordered by name. Some of Pusher's share one, which leaves their order to where they lie in memory.
    for by_depth in getattr(env, "k_dicts", ()):
        for joints in by_depth.values():
            joints.sort(key=lambda joint: (joint.label, joint.act_ids))
    env.single_agent_env = env.single_agent_env.unwrapped
    return env
