"""From frames and phone tokens to the vectors that systems model."""
