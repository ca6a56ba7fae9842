"""The batch job: causal forest, simulator, DQN and the promotion gate."""
