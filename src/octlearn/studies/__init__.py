"""Study specification, trials, execution and results."""
