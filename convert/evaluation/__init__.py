"""Measures accuracy on labelled data. `convert.checks.accuracy` judges the figures."""
