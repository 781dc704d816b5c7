# Processes that share one simulated card.

SUITES += tests/sharing
