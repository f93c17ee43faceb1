"""Whether a privileged critic helps on a model, with which memory, and why."""
