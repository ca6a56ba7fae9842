"""Backtests and uplift rankings on public experiments, beside other libraries."""
