"""Feature stores and object lists."""
