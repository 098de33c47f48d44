"""A real server, and real workers and submitters, all on loopback."""

import asyncio
import json
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
from temporalio.api.workflowservice.v1 import DeleteWorkflowExecutionRequest
from temporalio.client import Client
from temporalio.service import RPCError

from supervisor._temporal.payloads import workflow_id

TEMPORAL = shutil.which("temporal")  # now, since each test gets a bare PATH
AGENT = Path(__file__).with_name("agent.py")
PATIENCE = 90
TIMEOUT = 15


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited too long"
        time.sleep(0.1)
    return value


@contextmanager
def suspended(command):
    command.process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        command.process.send_signal(signal.SIGCONT)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def dev_server(folder):
    """Gives its address."""
    assert TEMPORAL, "there is no `temporal` on PATH; conda-forge has it as temporalio-cli"
    port = free_port()
    argv = [TEMPORAL, "server", "start-dev", "--headless", "--ip=127.0.0.1", f"--port={port}"]
    with open(folder / "server.log", "w") as log:
        env = {"HOME": str(folder), "USER": "test"}
        server = subprocess.Popen(argv, env=env, stdout=log, stderr=log)

    def is_up():
        assert server.poll() is None, (folder / "server.log").read_text()
        return "Server:" in (folder / "server.log").read_text()

    try:
        until(is_up)
        yield f"127.0.0.1:{port}"
    finally:
        server.kill()
        server.wait()


class Command:
    def __init__(self, folder, name, argv, env):
        self._out, self._err = folder / f"{name}.out", folder / f"{name}.err"
        with open(self._out, "w") as out, open(self._err, "w") as err:
            argv = [sys.executable, "-m", "supervisor", *argv]
            self.process = subprocess.Popen(
                argv, cwd=folder / "work", env=env, stdin=subprocess.DEVNULL, stdout=out, stderr=err
            )

    @property
    def stdout(self):
        return self._out.read_text()

    @property
    def stderr(self):
        return self._err.read_text()

    def wait(self):
        return self.process.wait(PATIENCE)

    def outcomes(self, code):
        """Waits for it to exit with `code`."""
        assert self.wait() == code, self.stderr
        return {(o := json.loads(line))["id"]: o for line in self._out.read_text().splitlines()}


class Rig:
    """One batch, with a task queue of its own."""

    def __init__(self, folder, address, path):
        self.folder, self.address, self.commands = folder, address, []
        self._env = {"PATH": path, "HOME": str(folder), "RIG": str(folder)}
        (folder / "work").mkdir()
        (folder / "log").touch()

    def start(self, *argv, config="", env=None):
        """`config` begins inside the `[temporal]` table."""
        name = f"{argv[0]}-{len(self.commands)}"
        if argv[0] in ("worker", "batch"):
            table = f'[temporal]\ntask_queue = "{self.folder.name}"\nheartbeat_timeout = {TIMEOUT}'
            (self.folder / f"{name}.toml").write_text(f"{table}\n{config}")
            argv = [*argv, "--json", f"--config={self.folder / name}.toml"]
        self.commands.append(Command(self.folder, name, argv, {**self._env, **(env or {})}))
        return self.commands[-1]

    def agent_config(self, name):
        return (
            f"[batch]\nstagger = 0\n[retry]\nbackoff = 0\n[agents.words]\nkind = 'native'\n"
            f"command = {json.dumps([sys.executable, '-IS', str(AGENT)])}\n"
            f"env = {{ WORKER = '{name}', AGENT_TOKEN = 'token-of-{name}' }}\n"
        )

    def worker(self, name, *flags, address=None, config="", env=None):
        flags = f"--temporal={address or self.address}", f"--store={self.folder / name}.db", *flags
        worker = self.start(
            "worker", *flags, config=f"{config}\n{self.agent_config(name)}", env=env
        )
        until(lambda: "ready" in worker.stderr or worker.process.poll() is not None)
        return worker

    def submit(self, jobs, *flags, address=None, config="", env=None):
        """`jobs` maps each id to a prompt, or to the job's other fields."""
        rows = [{"id": k, **({"prompt": v} if isinstance(v, str) else v)} for k, v in jobs.items()]
        (self.folder / "jobs.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        if address != "here":
            flags = f"--temporal={address or self.address}", *flags
        file = str(self.folder / "jobs.jsonl")
        return self.start("batch", file, "--agent=words", *flags, config=config, env=env)

    def submit_and_leave(self, jobs, **options):
        """Kill the submitter once each job is in a call, and its store knows of the workflow."""
        batch = self.submit(jobs, **options)
        until(lambda: len(self.log("call")) == len(jobs))
        until(lambda: self.look("status").count("on the worker") == len(jobs))
        batch.process.kill()
        batch.wait()

    def look(self, *argv, code=0):
        command = self.start(*argv)
        assert command.wait() == code, command.stderr
        return command.stdout

    def forget(self, job):
        """Delete a job's workflow, as the server does when its retention is over."""

        async def delete(handle):
            client = await Client.connect(self.address)
            request = DeleteWorkflowExecutionRequest(
                namespace="default", workflow_execution={"workflow_id": handle.id}
            )
            await client.workflow_service.delete_workflow_execution(request)

        self.workflow(job, delete)
        until(lambda: not self.exists(job))

    def log(self, field):
        lines = (self.folder / "log").read_text().split("\n")[:-1]
        return [(e["worker"], e[field]) for e in map(json.loads, lines) if field in e]

    def release(self, word):
        (self.folder / word).touch()

    def workflow(self, job, action):
        """Apply an async function to the handle of a job's workflow."""

        async def act():
            id = workflow_id(str(self.folder / "jobs.jsonl"), job)
            return await action((await Client.connect(self.address)).get_workflow_handle(id))

        return asyncio.run(act())

    def exists(self, job):
        with suppress(RPCError):
            return self.workflow(job, lambda handle: handle.describe())

    def heartbeat(self, job):
        """The checkpoint that the server has."""
        for activity in self.exists(job).raw_description.pending_activities:
            for payload in activity.heartbeat_details.payloads:
                return json.loads(payload.data)["checkpoint"]
        return {"calls": [], "cut_off": []}

    def processes(self, worker=None):
        """Everything that this rig started or, with `worker`, that worker's agents."""
        wanted = {"RIG": str(self.folder), **({"WORKER": worker} if worker else {})}
        everyone = psutil.process_iter(["environ"])
        return [p for p in everyone if wanted.items() <= (p.info["environ"] or {}).items()]

    def close(self):
        for command in self.commands:
            command.process.terminate()
        for command in self.commands:
            command.wait()
