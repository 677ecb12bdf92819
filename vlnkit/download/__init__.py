"""What the publishers serve, fetching it, and checking a data root."""
