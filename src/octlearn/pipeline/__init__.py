"""The steps of one training run: inputs, linear probe, fit, diagnostics, packaging and reports."""
