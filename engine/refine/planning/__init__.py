"""The simulator and the DQN. They import only torch and NumPy, so that they run on a bare GPU host."""
