import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from recordings import channels
from recordings.formats import chunked


@given(mask=st.lists(st.booleans(), min_size=1, max_size=30), bounds=st.slices(30))
def test_lazy_operations_match_numpy(mask, bounds):
    mask, window = np.array(mask), slice(bounds.start, bounds.stop)
    values, indices = np.arange(mask.size) * 1.5, np.flatnonzero(mask)
    lazy = channels.LazyArray(values.size, lambda start, stop: values[start:stop])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(channels.iterate_chunks, "__defaults__", (4,))
        patch.setattr(chunked, "CHUNK_SIZE", 4)
        for actual, expected in (
            (chunked.select_values(lazy, mask), values[mask]),
            (chunked.select_values(lazy, window), values[window]),
            (
                chunked.add_offsets(lazy, [*indices], indices),
                values + np.cumsum(mask * values / 1.5),
            ),
            (
                chunked.insert_gaps(lazy, indices, indices % 3),
                np.insert(values, indices.repeat(indices % 3), np.nan),
            ),
        ):
            assert_array_equal(actual[window], expected[window])
        span = chunked.find_true_span(mask)
    assert span == (slice(indices[0], indices[-1] + 1) if indices.size else slice(0, 0))
