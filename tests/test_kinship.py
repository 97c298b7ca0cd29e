import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bayesgs as gs
from simulated import centred, markers

pytestmark = pytest.mark.filterwarnings("ignore::bayesgs.BayesGSWarning")


@given(st.integers(3, 12), st.integers(1, 600), st.sampled_from([0, 0.3]), st.integers(0, 10**6))
def test_is_vanradens_under_any_diploid_coding(lines, count, missing, seed):
    frame = markers(lines, count, seed, missing).dropna(how="all")
    frequencies, w = frame.mean() / 2, centred(frame)
    expected = w @ w.T / np.sum(2 * frequencies * (1 - frequencies))
    for coded in (frame, frame - 1, frame + 1, 2 - frame, frame.assign(constant=2, absent=np.nan)):
        kinship = gs.kinship(gs.Genotypes(coded))
        assert list(kinship.index) == list(kinship.columns) == list(frame.index)
        np.testing.assert_allclose(kinship, expected, atol=1e-10)


@pytest.mark.parametrize(("ploidy", "given"), [(1, None), (4, None), (6, 6)])
def test_ploidy_replaces_two(ploidy, given):
    frame = pd.DataFrame(np.random.default_rng(0).integers(0, min(ploidy, 4) + 1, (20, 30)))
    frequencies, w = frame.mean() / ploidy, centred(frame)
    expected = w @ w.T / np.sum(ploidy * frequencies * (1 - frequencies))
    np.testing.assert_allclose(gs.kinship(gs.Genotypes(frame, given)), expected, atol=1e-10)


def test_the_user_is_told_the_counts():
    frame = markers(10, 5).assign(constant=1)
    frame.iloc[3:6, 0] = np.nan
    with pytest.warns(gs.BayesGSWarning) as told:
        gs.kinship(frame)
    assert [str(note.message) for note in told] == [
        "Missing calls imputed with their marker's mean: 3 (5.00%).",
        "Constant markers left out: 1 of 6.",
    ]


def test_whole_dosages_take_one_byte_and_are_a_copy():
    frame = markers(10, 5, missing=0.2)
    genotypes = gs.Genotypes(frame.rename_axis("line").reset_index())
    assert genotypes.calls.nbytes <= frame.size
    np.testing.assert_array_equal(genotypes.to_frame(), frame)


def test_too_many_lines_are_refused_at_once():
    with pytest.raises(gs.DataError, match="over the limit"):
        gs.kinship(markers(25_001, 2))


def test_a_line_without_calls_is_left_out():
    frame = markers(6, 20).astype(float)
    frame.iloc[0] = np.nan
    with pytest.warns(gs.BayesGSWarning, match="no calls are left out: 'L0'"):
        pd.testing.assert_frame_equal(gs.kinship(frame), gs.kinship(frame[1:]))
