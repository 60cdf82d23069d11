"""A bundle on disk: its layout, reading it, and writing it whole or not at all."""
