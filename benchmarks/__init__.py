"""Benchmarks of decision quality and of speed. They are not part of the package."""
