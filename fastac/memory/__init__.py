"""Agent states: what the policy remembers, updated by z' = u(z, a, o')."""
