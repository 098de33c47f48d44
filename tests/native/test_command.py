import psutil
import pytest

from supervisor import Job, Retry, open_supervisor
from supervisor._core import holds
from supervisor.agents import Command, _command


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


async def run(script, prompt="Work", **job):
    async with open_supervisor(retry=Retry(backoff=0)) as supervisor:
        return await supervisor.run(Job(prompt, agent=Command(command=["sh", "-c", script]), **job))


async def test_stdin_is_a_whole_line_and_then_ends():
    outcome = await run('read line && cat && echo "  $line"')
    assert (outcome.text, outcome.exit_code, outcome.calls) == ("  Work", 0, 0)


async def test_a_retrys_stdin_carries_the_checkpoint():
    outcome = await run(
        "test -e tried && exec cat; touch tried; echo half done; echo why >&2; false"
    )
    assert outcome.attempts == 2
    for part in ("<task>\nWork\n</task>", "half done", "exited with code 1", "why"):
        assert part in outcome.text


@pytest.mark.parametrize(
    ("script", "code", "signal"), [("echo no >&2; exit 3", 3, None), ("kill -9 $$", None, 9)]
)
async def test_a_failure_with_no_text_is_no_success(script, code, signal):
    outcome = await run(script, attempts=2)
    assert (outcome.status, outcome.cause.kind, outcome.attempts) == ("failed", "crash", 2)
    assert (outcome.exit_code, outcome.signal) == (code, signal)


async def test_a_program_may_ignore_a_large_prompt_and_succeed_in_silence():
    outcome = await run("true", "x" * 1_000_000)
    assert (outcome.status, outcome.text) == ("succeeded", "")


@pytest.mark.slow
async def test_silence_is_judged_on_its_processes():
    limits = {"model_silence": 1}
    busy = await run("timeout 1.5 sh -c 'while :; do echo x > f; done'; echo done", limits=limits)
    assert (busy.text, busy.stops) == ("done", ())
    idle = await run("sleep 600", limits={"model_silence": 0.3}, attempts=1)
    assert idle.cause.kind == "hang"
    assert "no sign of work" in idle.cause.message


async def test_chatter_ends_at_the_total_limit():
    outcome = await run("while :; do echo .; sleep 0.05; done", limits={"total": 0.5})
    assert outcome.cause.kind == "total"


async def test_a_detached_process_that_holds_the_pipe_is_ended():
    outcome = await run("setsid sleep 600 & echo $!")
    assert not psutil.pid_exists(int(outcome.text))


async def test_a_long_answer_is_whole_and_a_full_stderr_does_not_block():
    outcome = await run("yes é | head -c 900000 >&2; yes é | head -c 3000000; printf '\\377'")
    assert outcome.text == "é\n" * 1_000_000 + "\ufffd"


async def test_an_endless_answer_is_cut_short(monkeypatch):
    monkeypatch.setattr(_command, "MAX_LINE", 1 << 20)
    outcome = await run("yes")
    assert (outcome.cause.message, outcome.attempts) == ("its answer is over the limit of 1 MiB", 1)


async def test_images_are_named(tmp_path):
    (tmp_path / "a.gif").write_bytes(b"GIF89a")
    assert str(tmp_path / "a.gif") in (await run("cat", images=["a.gif"])).text


@pytest.mark.parametrize("setting", ["model", "resume"])
async def test_a_setting_that_it_cannot_use_is_refused(setting):
    outcome = await run("cat", **{setting: "x"})
    assert outcome.cause.kind == "launch"
    assert setting in outcome.cause.message


async def test_a_file_that_cannot_be_run_is_not_retried(tmp_path):
    (program := tmp_path / "program").write_text("#!/no/such/interpreter\n")
    program.chmod(0o755)
    async with open_supervisor() as supervisor:
        outcome = await supervisor.run(Job("Work", agent=Command(command=program)))
    assert (outcome.cause.kind, outcome.attempts) == ("launch", 1)


async def test_instructions_come_as_a_variable_and_not_on_stdin():
    agent = Command(command=["sh", "-c", 'cat; echo "$SUPERVISOR_INSTRUCTIONS"'])
    async with open_supervisor() as supervisor:
        outcome = await supervisor.run(Job("The task.", agent=agent))
    assert outcome.text == f"The task.\n{holds.HOW_TO_DECLINE}"
