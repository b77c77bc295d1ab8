"""Validation of random seeds."""

from octlearn.errors import OctlearnError

MAX_SEED = 2**32 - 1


def validate_seed(seed: int) -> None:
    if not 0 <= seed <= MAX_SEED:
        raise OctlearnError(f"--seed must be an integer from 0 to {MAX_SEED}, got {seed}.")
