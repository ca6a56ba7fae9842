"""The running engine's lift over its holdout, and how long it takes to prove."""
