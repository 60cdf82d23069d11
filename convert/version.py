__version__ = "0.1.0"
# Of the JSON that every command prints.
SCHEMA = 1
