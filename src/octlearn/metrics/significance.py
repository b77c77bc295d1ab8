"""Two-sided paired tests of whether two methods differ. The p-value is NaN if there are too few observations."""

import numpy as np
import pandas as pd

_NUM_RESAMPLES = 20_000


def compute_run_p_value(differences: np.ndarray) -> float:
    """Apply a t-test to the difference in each run."""
    from scipy.stats import ttest_1samp

    if len(differences) < 2 or np.ptp(differences) < 1e-12:
        return np.nan
    return float(ttest_1samp(differences, 0).pvalue)


def compute_patient_p_value(differences: np.ndarray) -> float:
    """Apply a sign-flip permutation test to the difference for each patient."""
    if len(differences) < 2:
        return np.nan
    from scipy.stats import permutation_test

    differences = differences[differences != 0]
    if len(differences) < 2:
        return 1
    options = {"permutation_type": "samples", "n_resamples": _NUM_RESAMPLES, "batch": 1000}
    return float(permutation_test((differences,), np.sum, random_state=0, **options).pvalue)


def apply_holm_correction(p_values: pd.Series) -> pd.Series:
    """Correct p-values for multiple comparisons by Holm's method, ignoring NaN."""
    ranked = p_values.dropna().sort_values()
    return (ranked * np.arange(len(ranked), 0, -1)).cummax().clip(upper=1).reindex(p_values.index)
