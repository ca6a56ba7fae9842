"""How often the intervals of `backtest` and `report` hold a truth that is known."""
