"""A file as the runtime loads it: checked, typed, and with its functions expanded."""
