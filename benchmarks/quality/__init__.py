"""Regret in simulated markets, beside the usual alternatives."""
