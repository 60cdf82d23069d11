"""A bundle, as the folder that a serving system loads."""
