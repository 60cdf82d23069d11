"""The patterns on which MIGraphX's GPU compiler fails, a file for each kind."""
