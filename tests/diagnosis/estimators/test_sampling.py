import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from diagnosis.estimators.sampling import assign_folds


@given(st.lists(st.integers(1, 12), min_size=1, max_size=4), st.integers(2, 5), st.booleans())
def test_assign_folds_keeps_groups_whole_and_balances_classes(counts, fold_count, is_shuffled):
    labels = np.repeat(np.arange(len(counts)), counts)
    rng = np.random.RandomState(0) if is_shuffled else None
    folds = assign_folds(labels.repeat(3), np.arange(len(labels)).repeat(3), fold_count, rng)
    folds = folds.reshape(-1, 3)
    assert not np.ptp(folds, axis=1).any()
    assert len(np.unique(folds)) == min(fold_count, len(labels))
    for label in range(len(counts)):
        assert np.ptp(np.bincount(folds[labels == label, 0], minlength=fold_count)) <= 1
