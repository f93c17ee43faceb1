"""`analyze` and `evaluate`: the exact theory, applied to models, policies and stored runs."""
