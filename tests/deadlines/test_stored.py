"""`deadlines` and `replay` on a store that the real runtime wrote."""

import csv
import io
import json
import os
from contextlib import suppress

import pytest
import trio
from trio.testing import MockClock

from supervisor import CallTooSlowError, Job, event, open_supervisor

CALLS = [
    *[("make -j4 | tail", 20)] * 4,
    *[("ls", 1)] * 3,
    ("ls | tail", 1),
    ("cat", 9999),
    ("=cmd \x1b[2J", 1),
]


def run_calls(store, cwd, calls):
    """The deadline that each call was given."""

    async def agent(ctx):
        for command, seconds in calls:
            with (
                suppress(CallTooSlowError),
                ctx.tool_call("sh", kind="shell", command=command),
            ):
                await trio.sleep(seconds)
            await trio.sleep(1)
        return "done"

    async def main():
        async with open_supervisor(store=store, wall_clock=trio.current_time) as supervisor:
            events = supervisor.events()
            await supervisor.run(Job("go", agent=agent, cwd=cwd))
        return [e.deadline.seconds async for e in events if isinstance(e, event.CallStarted)]

    return trio.run(main, clock=MockClock(autojump_threshold=0))


@pytest.fixture
def store(tmp_path):
    run_calls(tmp_path / "s.db", tmp_path, CALLS)
    return tmp_path / "s.db"


def learned(cli, store, *arguments):
    lines = cli("deadlines", "--store", store, "--json", *arguments).splitlines()
    return {row["command"]: row for row in map(json.loads, lines)}


def test_replay_gives_each_call_the_deadline_that_it_had_live(cli, tmp_path):
    live = run_calls(tmp_path / "s.db", tmp_path, [*CALLS, ("cat", 1), ("make | tail", 1)])
    output = cli("replay", "--store", tmp_path / "s.db", "--per-call")
    rows = list(csv.DictReader(io.StringIO(output)))
    assert [float(row["deadline_s"]) for row in rows] == pytest.approx(live, abs=1e-3)
    assert set(live) == {73.75, 75.75, 85, 135, 270}
    assert (rows[8]["outcome"], rows[9]["command"]) == ("hung", "'=cmd \ufffd[2J")
    (tmp_path / "t.csv").write_text(output)
    assert cli("replay", tmp_path / "t.csv") == cli("replay", "--store", tmp_path / "s.db")


def test_deadlines_shows_the_estimate_and_which_clamp_holds(cli, store, tmp_path):
    project, *table = cli("deadlines", "--store", store).splitlines()
    assert project == str(tmp_path)
    rows = [" ".join(line.split()) for line in table]
    assert "sh 4 20.0 4.2 73.8 learned make; tail" in rows
    assert "sh 3 1.0 0.3 60.0 floor ls" in rows
    assert "sh 0 - - 270.0 cold start, x2 after a stop cat" in rows
    assert "\x1b" not in "".join(rows)


def test_what_is_shown_is_what_the_next_process_uses(cli, store, tmp_path):
    shown = learned(cli, store)
    commands = ["make; tail", "ls", "cat"]
    live = run_calls(store, tmp_path, [(command, 1) for command in commands])
    assert live == [shown[command]["deadline"] for command in commands] == [73.75, 60, 270]


def test_a_config_changes_the_clamp(cli, store, tmp_path):
    (tmp_path / "c.toml").write_text("[tools.shell]\nceiling = 70")
    row = learned(cli, store, "--config", tmp_path / "c.toml")["make; tail"]
    assert (row["deadline"], row["basis"]) == (70, "ceiling")


def test_forgetting_one_command_brings_back_its_cold_start(cli, store, tmp_path):
    assert cli("deadlines", "MAKE", "--forget", "--store", store) == "Forgot 1 estimate.\n"
    assert cli("deadlines", "make", "--store", store) == "Nothing matches.\n"
    assert run_calls(store, tmp_path, [("make | tail", 1), ("ls", 1)]) == [135, 60]


def test_forgetting_one_project_and_then_all(cli, store, tmp_path, monkeypatch):
    (other := tmp_path / "other").mkdir()
    run_calls(store, other, [("pwd", 1)])
    monkeypatch.chdir(tmp_path)
    cli("deadlines", "--project", ".", "--forget", "--store", store)
    assert list(learned(cli, store)) == ["pwd"]
    cli("deadlines", "--forget", "--store", store)
    assert cli("deadlines", "--store", store) == "Nothing has been learned yet.\n"


@pytest.mark.parametrize("command", ["deadlines", "replay"])
def test_looking_makes_no_store_and_harms_no_file(cli, command, tmp_path):
    assert cli(command) in ("Nothing has been learned yet.\n", "There are no calls to replay.\n")
    assert os.listdir(os.environ["HOME"]) == []
    path = tmp_path / "s.db"
    assert "there is no store" in cli(command, "--store", path, fails=True)
    path.write_text("my notes " * 100)
    assert "cannot use the store" in cli(command, "--store", path, fails=True)
    assert path.read_text() == "my notes " * 100
