"""Drawings and the HTML report."""
