"""Distillation: a student imitates an expert that observes the state (DAgger)."""
