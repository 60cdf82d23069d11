"""Recipes: everything about one conversion, as a frozen value and as a TOML file."""
