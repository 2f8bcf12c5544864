"""From features to phone tokens."""
