"""A real sshd in network, PID and mount namespaces of its own, at the far end of a virtual cable.

Its keys, its config, its user and our `ssh` config are all made for the test.
"""

import os
import shlex
import shutil
import socket
import subprocess
import time
from contextlib import suppress

import psutil

# These are read now, since each test's environment is emptied.
PATH = os.environ.get("PATH")
PYTHON_FOLDER = os.environ.get("SSH_TESTS_PYTHON")
OUR_ADDRESS, ITS_ADDRESS, PORT = "192.0.2.1", "192.0.2.2", 2222

# As a user other than root, sshd needs no account and no folder of the machine's.
BOOT = """
set -e
echo ready; read cabled
ip address add {address}/24 dev far; ip link set far up; ip link set lo up
mount --bind passwd /etc/passwd; mount --bind disk mnt
unshare --map-user=1000 --map-group=1000 {sshd} -D -e -f "$PWD/sshd_config" 2>sshd.log
"""
SSHD_CONFIG = """
Port {port}
HostKey {folder}/host_key
AuthorizedKeysFile {folder}/user_key.pub
PidFile none
StrictModes no
UsePAM no
PasswordAuthentication yes
SetEnv {env}
"""
SSH_CONFIG = """
Host far
    HostName {address}
    Port {port}
    User tester
    IdentityFile {folder}/user_key
    IdentitiesOnly yes
    IdentityAgent none
    UserKnownHostsFile {folder}/known_hosts
    GlobalKnownHostsFile /dev/null
    ConnectTimeout 2
"""


def run(*argv):
    subprocess.run(argv, check=True, env={"PATH": PATH})


def kill_ssh():
    """Drop each connection that this process has made, by ending its `ssh`."""
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            if process.name() == "ssh":
                process.kill()


class Host:
    """`ssh far` reaches it, with the `ssh` that is in `bin`."""

    def __init__(self, folder, env=None, forward=None):
        if not PYTHON_FOLDER or [name for _, name in socket.if_nameindex()] != ["lo"]:
            raise RuntimeError("these tests run only in isolation: use `tox -e ssh`")
        self.folder = folder
        self.bin = folder / "bin"
        self.home = folder / "home"
        self.disk = folder / "disk/project"
        """Where we can see the files of `project`."""
        self.project = folder / "mnt/project"
        """A directory that exists only on the host."""
        for path in (self.bin, self.home, self.disk, folder / "mnt"):
            path.mkdir(parents=True)
        self._configure({**(env or {}), "PATH": f"{PYTHON_FOLDER}:{PATH}"}, forward)
        self._boot()

    def _configure(self, env, forward):
        folder = self.folder
        for name in ("host_key", "user_key"):
            run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "test", "-f", folder / name)
        key = (folder / "host_key.pub").read_text()
        (folder / "known_hosts").write_text(f"[{ITS_ADDRESS}]:{PORT} {key}")
        (folder / "passwd").write_text(f"tester:x:1000:1000::{self.home}:/bin/bash\n")
        variables = " ".join(f"{name}={value}" for name, value in env.items())
        values = {"folder": folder, "address": ITS_ADDRESS, "port": PORT, "env": variables}
        (folder / "sshd_config").write_text(SSHD_CONFIG.format(**values))
        forwarding = f"    RemoteForward {forward} 127.0.0.1:{forward}\n" if forward else ""
        (folder / "ssh_config").write_text(SSH_CONFIG.format(**values) + forwarding)
        ssh = shlex.join([shutil.which("ssh", path=PATH), "-F", str(folder / "ssh_config")])
        (self.bin / "ssh").write_text(f'#!/bin/sh\nexec {ssh} "$@"\n')
        (self.bin / "ssh").chmod(0o755)

    def _boot(self):
        script = BOOT.format(address=ITS_ADDRESS, sshd=shutil.which("sshd", path=PATH))
        self._machine = machine = subprocess.Popen(
            ["unshare", "-npf", "--mount-proc", "--kill-child", "sh", "-c", script],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd=self.folder,
            env={"PATH": PATH},
        )
        assert machine.stdout.readline() == b"ready\n"
        pid = str(machine.pid)
        run("ip", "link", "add", "near", "type", "veth", "peer", "name", "far", "netns", pid)
        run("ip", "address", "add", f"{OUR_ADDRESS}/24", "dev", "near")
        self.plug()
        machine.stdin.write(b"\n")
        machine.stdin.flush()
        log = self.folder / "sshd.log"
        while not (log.exists() and "listening" in log.read_text()):
            assert machine.poll() is None, log.read_text()
            time.sleep(0.02)
        self._idle = set(psutil.Process(machine.pid).children(recursive=True))

    def unplug(self):
        """Drop every packet, so that neither end hears that the other has gone."""
        run("ip", "link", "set", "near", "down")

    def plug(self):
        run("ip", "link", "set", "near", "up")

    def processes(self):
        """Return the command line of each process that a connection has started, but for sshd."""
        found = []
        for process in set(psutil.Process(self._machine.pid).children(recursive=True)) - self._idle:
            with suppress(psutil.Error):
                if process.status() != psutil.STATUS_ZOMBIE and "sshd" not in process.name():
                    found.append(" ".join(process.cmdline()))
        return found

    def close(self):
        run("ip", "link", "delete", "near")
        everything = psutil.Process(self._machine.pid).children(recursive=True)
        with self._machine:
            self._machine.kill()
        psutil.wait_procs(everything, timeout=5)
