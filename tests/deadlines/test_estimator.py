"""The estimator against RFC 6298, written out again in exact arithmetic."""

from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from supervisor._core.deadlines.estimator import MAX_BACKOFF, Estimate

durations = st.floats(0, 100_000)
STOPPED = None


def rfc_6298(samples):
    """SRTT, RTTVAR and RTO after each sample, with G = 1 s."""
    srtt = rttvar = None
    for r in map(Fraction, samples):
        if srtt is None:  # (2.2)
            srtt, rttvar = r, r / 2
        else:  # (2.3)
            rttvar = (1 - Fraction(1, 4)) * rttvar + Fraction(1, 4) * abs(srtt - r)
            srtt = (1 - Fraction(1, 8)) * srtt + Fraction(1, 8) * r
        yield float(srtt), float(rttvar), float(srtt + max(1, 4 * rttvar))


@given(st.lists(durations, min_size=1, max_size=60))
def test_it_follows_the_rfc(samples):
    estimate = Estimate()
    for sample, expected in zip(samples, rfc_6298(samples), strict=True):
        estimate.observe(sample)
        assert (estimate.srtt, estimate.rttvar, estimate.rto) == pytest.approx(expected, abs=1e-6)
    assert estimate.samples == len(samples)


def test_rttvar_sees_the_old_srtt():
    estimate = Estimate()
    estimate.observe(8)
    assert (estimate.srtt, estimate.rttvar, estimate.rto) == (8, 4, 24)
    estimate.observe(16)
    assert (estimate.srtt, estimate.rttvar, estimate.rto) == (9, 5, 29)


@given(st.lists(st.one_of(durations, st.just(STOPPED)), max_size=60))
def test_a_stop_is_no_sample_and_doubles_until_a_call_returns(history):
    estimate, without_stops, stops = Estimate(), Estimate(), 0
    for seconds in history:
        if seconds is STOPPED:
            estimate.back_off(estimate.backoff)
            stops += 1
        else:
            estimate.observe(seconds)
            without_stops.observe(seconds)
            stops = 0
        assert estimate.backoff == min(2**stops, MAX_BACKOFF)
        assert (estimate.samples, estimate.rto) == (without_stops.samples, without_stops.rto)


@given(durations)
def test_steady_calls_leave_one_tick_of_room(seconds):
    estimate = Estimate()
    for _ in range(100):
        estimate.observe(seconds)
    assert estimate.rto == pytest.approx(seconds + 1)
