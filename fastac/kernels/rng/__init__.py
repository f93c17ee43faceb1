"""Random number generators and alias tables."""
