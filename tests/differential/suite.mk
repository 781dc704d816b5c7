# Random programs, without vramgov and under its defaults.

SUITES += tests/differential
