"""POMDPX, the factored XML format of finite models."""
