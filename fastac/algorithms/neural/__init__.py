"""Actor-critic on recurrent and feed-forward networks."""
