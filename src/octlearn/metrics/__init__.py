"""Classification metrics, calibration, confidence intervals, significance tests and screening."""
