"""From samples to one vector every 10 ms."""
