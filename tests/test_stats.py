"""Against values worked out by hand."""

import pytest

from stats import mean_interval, paired_test, spearman, wilson


def test_intervals():
    assert wilson(0, 10) == pytest.approx((0, 0.2775), abs=1e-4)
    assert wilson(50, 100) == pytest.approx((0.4038, 0.5962), abs=1e-4)
    assert mean_interval([1, 3]) == pytest.approx((2, 1.96), abs=1e-3)


def test_paired_test():
    assert paired_test([1, 2, 3, 4, 5]) == pytest.approx(2 / 32, abs=0.01)
    assert paired_test([1, -1, 2, -2]) == 1


def test_spearman():
    found = spearman([1, 2, 3, 4, 500], [2, 1, 4, 3, 5])
    assert found["rho"] == pytest.approx(0.8) and found["low"] < 0.8 < found["high"]
    assert spearman([1, 2, 3, 4], [0, 0, 1, 1])["rho"] == pytest.approx(2 / 5**0.5)
    assert spearman([1, 2, 3], [1, 1, 1])["rho"] is None
