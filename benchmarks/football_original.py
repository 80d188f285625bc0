"""Record episodes of gfootball's own `create_environment`, for `football.py compare`. Run it where gym 0.25 is."""

import sys

import numpy as np
from gfootball.env import create_environment

scenario, agents, actions_file, out = sys.argv[1:]
episodes = {}
for seed, script in enumerate(np.load(actions_file)):
    env = create_environment(
        scenario,
        representation="simple115v2",
        rewards="scoring,checkpoints",
        number_of_left_players_agent_controls=int(agents),
        other_config_options={"game_engine_random_seed": seed},
    )
    # A row for each step and agent: the observation, the reward and whether the episode is over.
    rows = [np.column_stack([env.reset(), np.zeros((int(agents), 2))])]
    for actions in script:
        obs, reward, done, _ = env.step(actions.tolist())
        rows.append(np.column_stack([obs, reward, np.full(len(obs), done)]))
        if done:
            break
    episodes[str(seed)] = np.array(rows)
    env.close()
np.savez(out, **episodes)
