"""Exact quantities of finite models, computed by linear algebra instead of sampling."""
