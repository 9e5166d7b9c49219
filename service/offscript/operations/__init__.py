"""What an operator does: versions, training data, backtests, search, deletion and retry."""
