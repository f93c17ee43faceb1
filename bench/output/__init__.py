"""Measurements as JSON and Markdown."""
