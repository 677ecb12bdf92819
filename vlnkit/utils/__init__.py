"""Plumbing that knows nothing of navigation."""
