"""The memories, features and networks that settings describe."""
