"""Training: one collector, two buffers, and three updates (PPO, Q-learning and DDPG)."""
