"""Many conversions: the jobs, the pools that run them, and what came of each."""
