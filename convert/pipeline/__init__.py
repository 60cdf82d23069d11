"""From a source to a bundle: the stages, their runner, and the cache between them."""
