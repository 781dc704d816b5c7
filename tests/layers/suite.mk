# The check of which folder may include which.

SUITES += tests/layers
