"""`report.html`: one page with no scripts and no outside resources."""
