"""Benchmarks and a demo on Apache Kafka. Each starts a broker of its own."""
