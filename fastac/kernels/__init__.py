"""Compiled loops on flat arrays. Nothing here checks its input or allocates."""
