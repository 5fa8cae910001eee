"""Which labels to accept: k-sigma, thresholds, prediction sets and the audit."""
