import pytest
from hypothesis import given
from hypothesis import strategies as st

from supervisor import InputError, Profile
from supervisor._core.deadlines import policy as module
from supervisor._core.deadlines.policy import DEFAULTS, Key, Policy


def bash(policy, command, project="p", **options):
    return policy.deadline(project, "Bash", "shell", command, **options)


def teach(policy, command, *durations, **options):
    for seconds in durations:
        policy.returned(bash(policy, command, **options), seconds)
    return policy


def brief(deadline):
    return deadline.seconds, deadline.basis


@pytest.mark.parametrize(
    ("kind", "bounds"),
    [
        ("file", (30, 60, 180)),
        ("shell", (60, 135, 3600)),
        ("web", (60, 300, 600)),
        ("mcp", (60, 300, 600)),
        ("other", (60, 300, 600)),
        ("subagent", (600, 900, 2700)),
    ],
)
def test_defaults(kind, bounds):
    deadline = Policy({}).deadline("p", "tool", kind)
    assert (deadline.floor, deadline.seconds, deadline.ceiling) == bounds


def test_three_samples_end_the_cold_start():
    policy = teach(Policy({}), "make", 80, 80)
    assert brief(bash(policy, "make")) == (135, "cold start")
    deadline = bash(teach(policy, "make", 80), "make -j4")
    assert brief(deadline) == (2 * (80 + 4 * 22.5), "learned")
    assert (deadline.samples, deadline.srtt, deadline.rttvar) == (3, 80, 22.5)


def test_the_floor_and_the_ceiling_clamp():
    assert brief(bash(teach(Policy({}), "ls", 1, 1, 1), "ls")) == (60, "floor")
    assert brief(bash(teach(Policy({}), "make", 2000, 2000, 2000), "make")) == (3600, "ceiling")


def test_what_shares_an_estimate():
    policy = teach(Policy({}), "git status", 1, 1, 1)
    assert bash(policy, "git status --short .").samples == 3
    for other in (
        bash(policy, "git push"),
        bash(policy, "git status", project="another"),
        bash(policy, "git status", background=True),
        policy.deadline("p", "PowerShell", "shell", "git status"),
    ):
        assert brief(other) == (135, "cold start")


def test_background_launches_share_one_estimate_and_wait_for_nothing():
    policy = teach(Policy({}), "npm run dev", 1, 1, 1, background=True)
    assert brief(bash(policy, "sleep 999; make", background=True)) == (60, "floor")


def test_a_new_mix_of_familiar_steps_needs_no_cold_start():
    policy = teach(teach(Policy({}), "cd x; make", 10, 10, 10), "ls | sort", 12, 12, 12)
    assert brief(bash(policy, "make && ls")) == (2 * (10 + 12 + 4 * 3.375), "steps")
    assert brief(bash(policy, "make && cargo build")) == (135, "cold start")


def test_a_slow_step_keeps_the_cold_start_and_spoils_no_learned_command():
    policy = teach(teach(Policy({}), "ls | tail", 1, 1, 1), "make | tail", 900, 900, 900)
    assert brief(bash(policy, "ls && make")) == (135, "cold start")
    assert brief(bash(policy, "ls | tail")) == (60, "floor")


def test_a_mix_that_was_slow_once_is_not_judged_by_its_steps():
    policy = teach(Policy({}), "a | b", 100)
    teach(teach(policy, "a", *[1] * 50), "b", *[1] * 50)
    assert brief(bash(policy, "a | b")) == (135, "cold start")


def test_a_declared_timeout_is_never_cut_short():
    policy = teach(Policy({}), "make", 1, 1, 1)
    assert brief(bash(policy, "make", timeout=600)) == (615, "declared")
    assert brief(bash(policy, "make", timeout=5)) == (60, "floor")
    assert bash(policy, "sleep 100", timeout=600).seconds == 615


def test_a_declared_timeout_raises_only_a_default_ceiling():
    assert bash(Policy({}), "make", timeout=7200).ceiling == 7215
    configured = Policy({"shell": Profile(ceiling=3600)})
    assert brief(bash(configured, "make", timeout=7200)) == (3600, "ceiling")


def test_a_visible_wait_is_added():
    assert bash(Policy({}), "sleep 200 && ls").seconds == 335
    assert bash(teach(Policy({}), "sleep 1", 1, 1, 1), "sleep 200").seconds == 260


def test_a_stop_doubles_the_deadline_until_a_call_returns():
    policy = teach(Policy({}), "ls", 1, 1, 1)
    for expected in (120, 240, 240):
        policy.stopped(bash(policy, "ls"))
        assert (bash(policy, "ls").seconds, bash(policy, "ls").samples) == (expected, 3)
    assert bash(teach(policy, "ls", 1), "ls").seconds == 60


def test_calls_that_hung_together_double_the_deadline_once():
    policy = Policy({})
    for deadline in [bash(policy, "git push") for _ in range(5)]:
        policy.stopped(deadline)
    assert brief(bash(policy, "git push")) == (270, "cold start, x2 after a stop")


def test_a_back_off_from_an_old_store_is_cut_to_four():
    policy = teach(Policy({}), "ls", 1, 1, 1)
    policy.estimates[bash(policy, "ls").key].backoff = 64
    assert brief(bash(policy, "ls")) == (240, "floor, x4 after a stop")


def test_a_deadline_says_that_a_sleep_lengthened_it():
    deadline = bash(Policy({}), "sleep 30; ls")
    assert brief(deadline) == (165, "cold start, plus a wait of 30 s in the command")


@pytest.mark.parametrize(
    ("profile", "seconds", "first_look"),
    [({}, (), 8), ({}, (0.1, 0.1, 0.1), 3), ({}, (8, 8, 8), 34), ({"floor": 50}, (), 50)],
)
def test_the_first_look_follows_the_estimate_and_only_a_configured_floor(
    profile, seconds, first_look
):
    policy = teach(Policy({"shell": Profile(**profile)}), "ls", *seconds)
    assert bash(policy, "ls").first_look == first_look


def test_a_sample_counts_for_no_more_than_the_ceiling():
    assert bash(teach(Policy({}), "make", 86_400), "make").srtt == 3600


def test_a_profile_can_turn_learning_off():
    policy = teach(Policy({"Bash": Profile(learn=False)}), "ls", 1, 1, 1)
    policy.stopped(bash(policy, "ls"))
    assert brief(bash(policy, "ls")) == (135, "cold start")
    assert not policy.estimates


def test_a_name_beats_a_longer_glob_beats_a_shorter_beats_the_kind():
    policy = Policy(
        {
            "mcp__db__query": Profile(cold_start=70),
            "mcp__db__*": Profile(cold_start=80, floor=20),
            "mcp__*": Profile(cold_start=90, floor=30, tiebreaker=False),
            "mcp": Profile(cold_start=100, floor=40, ceiling=200),
        }
    )
    rules = policy.rules("mcp__db__query", "mcp")
    assert (rules.cold_start, rules.floor, rules.tiebreaker) == (70, 20, False)
    assert rules.ceiling == 200
    assert policy.rules("mcp__web__get", "mcp").cold_start == 90
    assert policy.rules("lookup", "mcp").cold_start == 100


def test_a_tool_that_is_named_like_a_kind_keeps_its_own_kind():
    assert Policy({"file": Profile(cold_start=1)}).rules("file", "web").cold_start == 300


@pytest.mark.parametrize(
    ("profile", "expected"),
    [
        (Profile(ceiling=10), (10, 10, 10)),
        (Profile(cold_start=5), (5, 5, 3600)),
        (Profile(floor=5000), (5000, 5000, 5000)),
    ],
)
def test_a_default_yields_to_what_was_configured(profile, expected):
    deadline = bash(Policy({"shell": profile}), "ls")
    assert (deadline.floor, deadline.seconds, deadline.ceiling) == expected


def test_an_unknown_kind_is_refused():
    with pytest.raises(InputError, match="kind must be one of file, shell"):
        Policy({}).deadline("p", "tool", "http")


def test_the_least_recently_used_key_goes_first(monkeypatch):
    monkeypatch.setattr(module, "MAX_KEYS", 3)
    policy = Policy({})
    for tool in "abcad":
        policy.returned(policy.deadline("p", tool, "file"), 1)
    assert [Key.parse(key).tool for key in policy.estimates] == ["c", "a", "d"]
    assert policy.changed == set(policy.estimates)


@given(st.text(), st.text(), st.sampled_from(list(DEFAULTS)), st.text())
def test_a_key_can_be_read_back(project, tool, kind, command):
    policy = Policy({})
    deadline = policy.deadline(project, tool, kind, command)
    key = Key.parse(deadline.key)
    assert (key.project, key.kind) == (project, kind)
    assert policy.deadline_for(*key).key == deadline.key


bound = st.none() | st.floats(0.1, 10_000)


@given(
    st.tuples(bound, bound, bound).filter(lambda b: not (b[0] and b[2] and b[0] > b[2])),
    st.lists(st.tuples(st.sampled_from(["a", "b", "a | b", "sleep 500"]), bound, bound)),
)
def test_every_deadline_is_within_the_configured_bounds(bounds, history):
    floor, cold_start, ceiling = bounds
    policy = Policy({"shell": Profile(floor=floor, cold_start=cold_start, ceiling=ceiling)})
    for command, timeout, duration in history:
        deadline = bash(policy, command, timeout=timeout)
        assert 0 < deadline.floor <= deadline.seconds <= deadline.ceiling
        assert deadline.floor == (floor or deadline.floor)
        assert deadline.ceiling == (ceiling or deadline.ceiling)
        if duration is None:
            policy.stopped(deadline)
        else:
            policy.returned(deadline, duration)
