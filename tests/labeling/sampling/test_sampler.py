import numpy as np
from hypothesis import given
from hypothesis import strategies as st

import octlearn
from octlearn.labeling.sampling.sampler import ActiveSampler, shuffle_across_patients


def test_rare_classes_are_sampled_early():
    rng = np.random.default_rng(0)
    y_true = np.repeat([0, 1, 2, 3], [270, 15, 10, 5])
    features = rng.normal(size=(4, 40))[y_true] + rng.normal(0, 0.7, (300, 40))
    sampler, labels, is_taken, strategies = (
        ActiveSampler(np.arange(300), features, np.arange(300)),
        {},
        np.zeros(300, bool),
        [],
    )
    for _ in range(12):
        row, strategy = sampler.select_row(labels, is_taken)
        labels[row], is_taken[row] = str(y_true[row]), True
        strategies.append(strategy)
    assert set(labels.values()) == set("0123")
    assert strategies == ["typical"] * 6 + ["informative"] * 6
    assert sampler.predict_label(299, labels) == "3"


@given(st.lists(st.integers(0, 6), min_size=1), st.integers(0, 99))
def test_shuffle_is_round_robin_by_patient(patients, seed):
    order = shuffle_across_patients(np.array(patients), seed)
    assert sorted(order) == list(range(len(patients)))
    assert {patients[row] for row in order[: len(set(patients))]} == set(patients)


def test_choose_reports_sampling_strategy(target_sheet, model):
    for options, strategy in (
        ({}, "informative"),
        ({"model": model}, "informative"),
        ({"random": True}, "random"),
    ):
        chosen = octlearn.choose(target_sheet, 5, **options)
        assert chosen.path.nunique() == 5 and set(chosen.drawn) == {strategy}
        assert chosen.patient.min() >= "own030"
