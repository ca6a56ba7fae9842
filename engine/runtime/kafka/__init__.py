"""The worker and the operator commands on Kafka. Topics are the only store."""
