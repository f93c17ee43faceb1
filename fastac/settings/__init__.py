"""The declaration and parsing of every option. Nothing here imports NumPy."""
