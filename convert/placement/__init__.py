"""A model of how each AMD runtime loads, optimises and places a graph."""
