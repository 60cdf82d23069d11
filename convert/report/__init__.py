"""Reports for people, drawn from the same JSON that `--json` prints."""
