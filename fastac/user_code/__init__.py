"""Loading and hashing of users' Python code."""
