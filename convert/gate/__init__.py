"""Pass or fail: judges what `audit` and `parity` measured."""
