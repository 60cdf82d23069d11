"""What the MIGraphX provider claims, what its parser refuses, and what it computes differently."""
