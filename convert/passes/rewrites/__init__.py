"""Exact replacements for the nodes that a target declines, refuses or computes differently."""
