"""The worker: durable state, refinement schedule, metrics and health."""
