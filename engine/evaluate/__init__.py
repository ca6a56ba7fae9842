"""What the engine would have earned, and what it did earn.

A backtest starts in `backtest.py`: `tables` reads, `logs` replays and `scoring` estimates. `live` measures
the running engine. `pages` shows the results of both.
"""
