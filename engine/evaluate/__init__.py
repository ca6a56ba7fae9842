"""Estimators, backtests, holdout lift and reports."""
