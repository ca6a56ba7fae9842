"""The models that score actions, and the bundle that carries them."""
