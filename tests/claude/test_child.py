"""The adapter with a real child process."""

import base64
import json
import signal

import psutil
import pytest

from supervisor import Profile, event
from supervisor._core import holds
from tests.claude.script import (
    DONE,
    Fake,
    begin,
    ends,
    exit,
    result,
    starts,
    stopped,
    task,
    tell,
)

QUICK = {"shell": Profile(floor=0.6, cold_start=0.6, ceiling=60)}
PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(256))


def raw(data):
    return f"out.write({data}); out.flush()"


def runs(command, task_id="t"):
    """Start a shell, and note its pid."""
    return (
        f"p = shell({task_id!r}, {command!r}); open(folder + '/{task_id}', 'w').write(str(p.pid))"
    )


def is_gone(pid_file):
    return not psutil.pid_exists(int(pid_file.read_text()))


async def test_the_job_sets_the_model_directory_environment_and_arguments(tmp_path, monkeypatch):
    monkeypatch.setenv("CLAUDECODE", "1")
    fake = Fake(tmp_path, [begin(), result()], permissions="allow", env={"A": "agent", "B": "b"})
    job = {"model": "--odd", "cwd": tmp_path, "env": {"A": "job"}, "args": ["--effort", "low"]}
    prompt = "x" * 200_000
    story = await tell(fake.agent, prompt, job={**job, "resume": "s0", "limits": {"cost": 2}})
    launch = fake.launch()
    assert (story.ending, story.outcome.exit_code, launch["cwd"]) == (DONE, 0, str(tmp_path))
    assert " ".join(launch["argv"]) == (
        "-p --output-format stream-json --input-format stream-json --verbose "
        "--include-partial-messages"
        " --include-hook-events --allowedTools=Bash --permission-prompt-tool stdio "
        "--model=--odd --resume s0 --max-budget-usd 2.000000 --effort low"
        f" --append-system-prompt={holds.HOW_TO_DECLINE}"
    )
    assert [launch["env"].get(name) for name in ("A", "B", "CLAUDECODE")] == ["job", "b", None]
    assert launch["heard"][1]["message"]["content"] == prompt


@pytest.mark.parametrize("scrub", [False, True])
async def test_a_scrubbed_environment_keeps_only_what_it_needs(tmp_path, monkeypatch, scrub):
    monkeypatch.setenv("DEPLOY_TOKEN", "host-secret")
    monkeypatch.setenv("ANTHROPIC_BASE_URL", "the-gateway")
    fake = Fake(tmp_path, [begin(), result()])
    await tell(fake.agent, job={"scrub_env": scrub, "env": {"GIVEN": "1"}})
    env = fake.launch()["env"]
    assert ("DEPLOY_TOKEN" in env) is not scrub
    assert {"PATH", "HOME", "ANTHROPIC_BASE_URL", "GIVEN"} <= env.keys()


async def test_an_image_is_attached_again_after_a_crash(tmp_path):
    (tmp_path / "shot.png").write_bytes(PNG)
    first = [begin(), starts("c"), "os.killpg(0, signal.SIGKILL)"]
    fake = Fake(tmp_path, first, [begin(), result()])
    story = await tell(fake.agent, job={"images": [tmp_path / "shot.png"]})
    assert (story.ending, story.calls, story.stops) == (DONE, [("c", "cut_off")], [])
    assert "killed by signal 9" in story.of(event.Decision)[0].reason
    first, second = fake.launch(0), fake.launch(1)
    assert second["argv"] == [*first["argv"][:-1], "--resume", "s1", first["argv"][-1]]
    for launch in (first, second):
        image, text = launch["heard"][1]["message"]["content"]
        assert base64.b64decode(image["source"]["data"]) == PNG
        assert image["source"]["media_type"] == "image/png" and "Do it." in text["text"]


async def test_a_line_over_the_limit_is_skipped_and_one_below_it_is_read(tmp_path):
    below = f"emit({ends('c', 'BIG')!r})".replace("'BIG'", "'x' * (11 << 20)")
    over = raw("b'{' * ((64 << 20) + 1) + b'\\n'")
    story = await tell(Fake(tmp_path, [begin(), starts("c"), over, below, result()]).agent)
    assert (story.ending, story.calls) == (DONE, [("c", "ok")])
    assert story.diagnostics == ["skipped a line of 67,108,865 bytes, over the limit of 64 MiB"]


async def test_noise_on_either_stream_is_gone_past(tmp_path):
    noise = ["sys.stderr.write('x' * 5_000_000)", raw(b"Welcome \xff\r\n\n[1]\n"), {"type": "new"}]
    story = await tell(Fake(tmp_path, [noise, begin(), result()]).agent)
    assert story.ending == DONE
    assert story.diagnostics == [
        "stray output: Welcome \ufffd",
        "stray output: [1]",
        "unknown event: new",
    ]


async def test_a_character_split_between_writes_is_whole(tmp_path):
    text = "a\u2028b\u2029c\x85é"
    line = json.dumps(result(text), ensure_ascii=False).encode() + b"\n"
    cut = line.index("é".encode()) + 1
    story = await tell(Fake(tmp_path, [begin(), raw(line[:cut]), 0.05, raw(line[cut:])]).agent)
    assert story.ending == ("succeeded", text)


@pytest.mark.parametrize(("cut", "ending"), [(None, DONE), (-9, ("failed", "crash"))])
async def test_a_last_line_needs_no_newline_but_must_be_whole(tmp_path, cut, ending):
    line = json.dumps(result()).encode()[:cut]
    story = await tell(Fake(tmp_path, [begin(), raw(line), exit(0)]).agent, job={"attempts": 1})
    assert story.ending == ending
    assert any(line.decode() in message for message in story.diagnostics) is bool(cut)


async def test_a_bad_exit_code_after_the_answer_changes_nothing(tmp_path):
    outcome = (await tell(Fake(tmp_path, [begin(), result(), exit(3)]).agent)).outcome
    assert (outcome.status, outcome.exit_code) == ("succeeded", 3)


async def test_a_refused_flag_is_quoted(tmp_path):
    story = await tell(Fake(tmp_path, [exit("error: unknown option")]).agent, job={"attempts": 1})
    assert story.outcome.status == "failed"
    assert "unknown option" in story.outcome.cause.message


async def test_a_child_that_stays_after_its_answer_is_ended_with_its_shells(tmp_path, monkeypatch):
    monkeypatch.setattr("supervisor.agents._process.EXIT_SECONDS", 0.1)
    story = await tell(Fake(tmp_path, [begin(), runs("sleep 600"), result(), 600]).agent)
    assert (story.ending, story.outcome.signal) == (DONE, signal.SIGTERM)
    assert is_gone(tmp_path / "t")


async def test_an_idle_shell_is_stopped_while_its_busy_sibling_goes_on(tmp_path):
    """The agent does nothing to the process, so we must."""
    steps = [runs("exec sleep 600"), runs("while :; do echo; sleep 0.02; done", "u")]
    steps += [starts("b"), task("u", "b"), starts("a"), task("t", "a"), stopped("a", "t")]
    steps += ["os.waitpid(int(open(folder + '/t').read()), 0); assert p.poll() is None", ends("b")]
    story = await tell(Fake(tmp_path, [begin(), steps, result()]).agent, tools=QUICK)
    assert (story.ending, story.calls) == (DONE, [("a", "stopped"), ("b", "ok")])
    [stop] = story.outcome.stops
    assert (stop.evidence.state, stop.evidence.processes) == ("idle", ("sleep 600",))


@pytest.mark.parametrize(("redirect", "known"), [("", []), ("exec >log 2>&1;", [task("t", "c")])])
async def test_work_is_seen_with_no_task_or_no_output_file(tmp_path, redirect, known):
    work = runs(f"{redirect} for i in $(seq 30); do echo $i of 30; sleep 0.03; done")
    fake = Fake(tmp_path, [begin(), work, starts("c"), known, "p.wait()", ends("c"), result()])
    story = await tell(fake.agent, job={"cwd": tmp_path}, tools=QUICK)
    assert (story.ending, story.stops) == (DONE, [])
    assert story.of(event.Decision)[0].evidence.state == "working"
