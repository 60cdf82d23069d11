"""What the checks and the commands give back, as plain data that is light to import."""
