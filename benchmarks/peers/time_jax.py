"""JaxMARL's simulators: a compiled scan over many worlds, with actions drawn beforehand."""

import os

# This runtime simulates up to twice as fast as the newer one.
os.environ["XLA_FLAGS"] = "--xla_cpu_use_thunk_runtime=false"

import jax
import jaxmarl
import numpy as np
from jaxmarl.environments.smax import map_name_to_scenario
from timing import EPISODE, serve


def _play(tick, env, worlds, *, lockstep):
    """`step` computes a reset at every step, which worlds that all end together can do without."""
    keys = jax.random.split(jax.random.key(0), (EPISODE + 1, worlds))
    draw = np.random.default_rng(0).integers
    script = jax.device_put({a: draw(env.action_space(a).n, size=(EPISODE, worlds), dtype="int32") for a in env.agents})

    def step(state, inputs):
        obs, state, rewards, _, _ = jax.vmap(env.step_env if lockstep else env.step)(inputs[0], state, inputs[1])
        return state, ([obs[agent] for agent in env.agents], rewards)  # what is not returned is optimised away

    reset = jax.jit(jax.vmap(env.reset))
    scan = jax.jit(lambda state, keys, script: jax.lax.scan(step, state, (keys, script)))
    first, later = keys[0], keys[1:]
    _, state = reset(first)
    while True:
        state = jax.block_until_ready(scan(state, later, script))[0]
        if lockstep:
            _, state = jax.block_until_ready(reset(first))
        tick(worlds * EPISODE)


def particles(tick, task, worlds):
    _play(tick, jaxmarl.make(f"MPE_{task}_v3", action_type="Discrete"), worlds, lockstep=True)


def smax(tick, task, worlds):
    scenario = map_name_to_scenario(task.removeprefix("combat_"))
    _play(tick, jaxmarl.make("HeuristicEnemySMAX", scenario=scenario), worlds, lockstep=False)


if __name__ == "__main__":
    serve([particles, smax], ["jaxmarl", "jax"])
