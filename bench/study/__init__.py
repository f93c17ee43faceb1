"""The experiments of the learning study, and their sweep files."""
