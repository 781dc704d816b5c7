# The README and docs/ against the tree.

SUITES += tests/docs
