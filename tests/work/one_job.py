"""One job that can be held in any phase, and a program that runs it by each way in.

    python one_job.py WAY FOLDER    # starts the job or, if the store has it, carries it on
    python one_job.py agent FOLDER  # is the job's agent

The job is held in the phase that FOLDER/phase names, until that file is deleted. In its first turn
the agent changes a protected file, and in its second it puts that back.
"""

import json
import sys
import time
from pathlib import Path

PROMPT = "Make a file"
PHASES = ("queued", "preparing", "attempt", "paused", "saving", "checking")
WAYS = ("run", "trio", "asyncio", "sync", "batch", "mcp", "page", "fix")


def hold(folder, phase):
    """Return a shell command. The merge's own trials of a fix are not the job."""
    asked = f'test "$(cat {folder}/phase 2>&1)" = {phase}'
    wait = f"if {asked}; then touch {folder}/held; sleep 99; fi"
    return f"case $PWD in *merge.queue*) ;; *) {wait};; esac"


def settings(folder):
    check = f"{hold(folder, 'checking')}; touch litter; test -e from-setup"
    return f"{hold(folder, 'preparing')}; touch from-setup", ["guarded"], check


def agent_command(folder):
    return [sys.executable, "-IS", __file__, "agent", str(folder)]


def config(folder):
    setup, protect, check = map(json.dumps, settings(folder))
    return (
        f'[agents.a]\nkind = "native"\ncommand = {json.dumps(agent_command(folder))}\n'
        f'[agents.seed]\nkind = "command"\ncommand = ["touch", "seed"]\n'
        "[retry]\nbackoff = 0\n"
        f"[mcp]\ncheck = {check}\n[batch]\nstagger = 0\nmin_disk_mb = 0\nmin_memory_mb = 0\n"
        f"setup = {setup}\nprotect = {protect}\n"
    )


def prepare(folder, sh):
    """`sh` runs a command in the repository."""
    sh("echo kept >guarded; echo 'made filter=slow' >.gitattributes")
    sh("git add .; git commit -qm more")
    (folder / "filter").write_text(f"{hold(folder, 'saving')}; cat")
    sh(f"git config filter.slow.clean 'sh {folder}/filter'")
    (folder / "config.toml").write_text(config(folder))
    row = {"id": "j", "prompt": PROMPT, "check": settings(folder)[2]}
    (folder / "jobs.jsonl").write_text(json.dumps(row))


def check_outcome(folder, outcome):
    assert (outcome["status"], outcome["text"]) == ("succeeded", "Made")
    assert [file["path"] for file in outcome["result"]["files"]] == ["made"]
    assert (folder / "turns").read_text() == "changed\nput back\n"


def is_held_in(folder, phase):
    return (folder / "phase").exists() and (folder / "phase").read_text() == phase


def be_the_agent(folder):
    def say(**message):
        print(json.dumps(message), flush=True)

    for message in map(json.loads, sys.stdin):
        if message["type"] == "hello":
            say(type="hello", protocol=1)
        if message["type"] != "prompt":
            continue
        say(type="ack", turn=(turn := message["turn"]))
        Path("made").write_text("made")
        if is_held_in(folder, "paused"):
            (folder / "held").touch()
            error = {"kind": "provider", "message": "busy", "resets_at": time.time() + 99}
            say(type="result", turn=turn, error=error)
            continue
        if is_held_in(folder, "attempt"):
            (folder / "held").touch()
            time.sleep(99)
        is_first = not (folder / "turns").exists()
        Path("guarded").write_text("changed" if is_first else "kept\n")
        with (folder / "turns").open("a") as turns:
            print("changed" if is_first else "put back", file=turns)
        say(type="result", turn=turn, text="Made")


def come_in(way, folder):
    import asyncio

    import trio

    import supervisor
    from supervisor import Job, Retry, Worktree, aio, sync
    from supervisor._cli import cli
    from supervisor._runtime.jobs.loop import JobLoop
    from supervisor._server import actions, messages
    from supervisor.agents import Native

    if is_held_in(folder, "queued"):
        run = JobLoop.run

        async def stay_queued():
            await trio.Path(folder / "held").touch()
            await trio.sleep_forever()

        def run_or_stay(loop, admit):
            return run(loop, admit if loop._handle.aborted else stay_queued)

        JobLoop.run = run_or_stay

    setup, protect, check = settings(folder)
    agent = Native(command=agent_command(folder))
    job = Job(
        PROMPT, id="j", agent=agent, check=check, worktree=Worktree(setup=setup, protect=protect)
    )
    options = {"store": folder / "s.db", "retry": Retry(backoff=0)}
    is_first = (folder / "phase").exists()

    def command(*words):
        flags = [f"--store={folder}/s.db", f"--config={folder}/config.toml"]
        return cli.main([*words, *flags], standalone_mode=False)

    async def from_an_app(open_supervisor):
        async with open_supervisor(**options) as app:
            await (app.start(job) if is_first else await app.resume("j")).wait()

    async def from_the_page():
        async with supervisor.open_supervisor(**options) as app:
            controls = actions.Controls(app, None, None)
            with app._services.bus.observe(controls.remember):
                run = app.start(job)
                run.cancel()
                await run.wait()
            await controls.act(messages.Retry(run._handle.place.key))

    async def from_a_client():
        from mcp import Client, StdioServerParameters

        flags = [f"--store={folder}/s.db", f"--config={folder}/config.toml"]
        server = StdioServerParameters(
            command=sys.executable, args=[__file__, "server", str(folder), *flags]
        )
        async with Client(server) as client:
            if is_first:
                await client.call_tool(
                    "start_job", {"prompt": PROMPT, "agent": "a", "worktree": True}
                )
            else:
                (listed,) = (await client.call_tool("list_jobs", {})).structured_content["jobs"]
                await client.call_tool("wait_for_job", {"id": listed["id"]})

    match way:
        case "run" if is_first:
            command("run", PROMPT, "--agent=a", "--worktree", f"--check={check}")
        case "run":
            command("resume", "job-")
        case "asyncio":
            asyncio.run(from_an_app(aio.open_supervisor))
        case "sync":
            with sync.open_supervisor(**options) as app:
                (app.start(job) if is_first else app.resume("j")).wait()
        case "page" if is_first:
            trio.run(from_the_page)
        case "trio" | "page":
            trio.run(from_an_app, supervisor.open_supervisor)
        case "batch":
            command("batch", f"{folder}/jobs.jsonl", "--agent=a", "--worktrees")
        case "mcp":
            trio.run(from_a_client)
        case "server":
            command("mcp")
        case "seed":
            command("batch", f"{folder}/jobs.jsonl", "--agent=seed", "--worktrees", "--name=n")
        case "fix":
            command("merge", "--batch=n", "--into=b", "--check=test -e made", "--fix", "--agent=a")


if __name__ == "__main__":
    if sys.argv[1] == "agent":
        be_the_agent(Path(sys.argv[2]))
    else:
        come_in(sys.argv[1], Path(sys.argv[2]))
