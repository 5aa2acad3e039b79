"""What an operator sees: logs, alerts, metrics and traces."""
