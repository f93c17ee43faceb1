"""The variables of states, observations and actions."""
