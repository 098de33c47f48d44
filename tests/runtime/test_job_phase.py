"""The table of a job's phases, driven by every order of triggers and kills."""

import pytest
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from supervisor._core.job_phase import JobPhase, JobState, JobTrigger, advance

P = JobPhase
T = JobTrigger
POSSIBLE = {
    P.QUEUED: {T.ADMITTED, T.ENDED},
    P.PREPARING: {T.FILES_LOST, T.PREPARED, T.ENDED},
    P.ATTEMPT: {T.PROVIDER_OUT, T.ANSWERED, T.ENDED},
    P.PAUSED: {T.PROVIDER_BACK, T.ENDED},
    P.SAVING: {T.SAVED, T.ENDED},
    P.CHECKING: {T.CHECK_FAILED, T.SUCCEEDED, T.ENDED},
    P.DONE: set(),
}


class AJob(RuleBasedStateMachine):
    """The model knows only what has been paid for: an answer, and the saving of its files."""

    def __init__(self):
        super().__init__()
        self.state = JobState()
        self.has_answer = self.is_saved = False

    @precondition(lambda self: self.state.phase is not P.DONE)
    @rule(data=st.data())
    def go_on(self, data):
        choices = sorted(POSSIBLE[self.state.phase], key=lambda trigger: trigger.value)
        trigger = data.draw(st.sampled_from(choices))
        if trigger is T.SUCCEEDED:
            assert self.has_answer and self.is_saved
        self.state = advance(self.state, trigger)
        if trigger in (T.FILES_LOST, T.CHECK_FAILED, T.SUCCEEDED):
            self.has_answer = self.is_saved = False
        self.has_answer |= trigger is T.ANSWERED
        self.is_saved |= trigger is T.SAVED
        assert (self.state.phase is P.DONE) == (trigger in (T.ENDED, T.SUCCEEDED))

    @rule(trigger=st.sampled_from(JobTrigger))
    def refuse_what_cannot_happen(self, trigger):
        if trigger not in POSSIBLE[self.state.phase]:
            with pytest.raises(ValueError, match="cannot happen"):
                advance(self.state, trigger)

    @rule()
    def kill_and_resume(self):
        self.state = JobState(goes_on_in=self.state.goes_on_in)

    @invariant()
    def nothing_is_done_twice_or_left_out(self):
        due = P.CHECKING if self.is_saved else P.SAVING if self.has_answer else P.ATTEMPT
        assert self.state.goes_on_in is due
        if self.state.phase in (P.ATTEMPT, P.SAVING, P.CHECKING):
            assert self.state.phase is due
        if self.state.phase is P.PAUSED:
            assert due is P.ATTEMPT


TestAJob = AJob.TestCase


@pytest.mark.parametrize("phase", [P.ATTEMPT, P.SAVING, P.CHECKING])
def test_a_resumed_job_is_prepared_and_then_goes_on_where_it_was(phase):
    state = advance(JobState(goes_on_in=phase), T.ADMITTED)
    assert advance(state, T.PREPARED).phase is phase
    assert advance(advance(state, T.FILES_LOST), T.PREPARED).phase is P.ATTEMPT
