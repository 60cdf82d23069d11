"""Each provider choosing its nodes, in the runtime's order."""
