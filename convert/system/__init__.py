"""Files, folders, processes and the cache. Nothing here knows about models."""
