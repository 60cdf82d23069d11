"""One file for the steps of each command."""
