"""A remote on GitHub, reached with the user's own `git` and `gh`, and so with their login."""

import json
import re
from collections.abc import Sequence
from typing import Any, Self
from urllib.parse import urlencode

import attrs
import trio

from ..._core.errors import InputError
from ..._core.text import one_line
from ..._os.child import run_briefly
from ..._os.environment import GIT_LOCATIONS, child_environment
from ..._work.repository import Repository

API_SECONDS = 60.0
PUSH_SECONDS = 1800.0  # The user's pre-push hook may run their tests.
_URL = re.compile(r"(?:\w+://)?(?:[^@/]+@)?([^:/]+)(?::\d+)?[:/]([\w.-]+)/([\w.-]+?)(?:\.git)?/*")


@attrs.frozen
class PullRequest:
    number: int
    url: str
    is_open: bool
    is_merged: bool
    body: str
    base: str

    @classmethod
    def of(cls, data: dict[str, Any]) -> Self:
        is_open, is_merged = data["state"] == "open", bool(data["merged_at"])
        body, base = data["body"] or "", data["base"]["ref"]
        return cls(data["number"], data["html_url"], is_open, is_merged, body, base)


@attrs.frozen
class GitHub:
    repository: Repository
    remote: str
    host: str
    owner: str
    name: str

    @classmethod
    def of(cls, repository: Repository, remote: str) -> Self:
        url = repository.settings.get(f"remote.{remote}.url")
        if url is None:
            raise InputError(f"{repository.root} has no remote named {remote}")
        if not (found := _URL.fullmatch(url)):
            raise InputError(f"the remote {remote} is no repository on GitHub")
        return cls(repository, remote, *found.groups())

    async def pull_request(self, branch: str) -> PullRequest | None:
        """Return the branch's open pull request, or else its latest."""
        query = urlencode({"state": "all", "head": f"{self.owner}:{branch}"})
        found = map(PullRequest.of, await self._api("GET", f"pulls?{query}"))
        return max(found, key=lambda each: (each.is_open, each.number), default=None)

    async def open(self, **fields: object) -> PullRequest:
        return PullRequest.of(await self._api("POST", "pulls", fields))

    async def update(self, number: int, **fields: object) -> PullRequest:
        return PullRequest.of(await self._api("PATCH", f"pulls/{number}", fields))

    async def branches(self) -> tuple[dict[str, str], str | None]:
        """Return the tip of each branch, and the name of the default one."""
        listed = await self._git("ls-remote", "--symref", self.remote, "HEAD", "refs/heads/*")
        tips = re.findall(r"^(\w+)\trefs/heads/(.+)$", listed, re.MULTILINE)
        default = re.search(r"^ref: refs/heads/(.+)\tHEAD$", listed, re.MULTILINE)
        return {name: tip for tip, name in tips}, default[1] if default else None

    async def fetch(self, commit: str) -> None:
        """This moves none of the user's refs."""
        if not await self.repository.git.resolve(commit):
            await self._git("fetch", "--no-tags", "--no-write-fetch-head", self.remote, commit)

    async def push(self, commit: str, branch: str, *, over: str | None) -> None:
        """Fail unless the branch is still at `over`. The user's hooks run, as Git LFS needs."""
        ref = f"refs/heads/{branch}"
        care = ("--no-follow-tags", "--recurse-submodules=check")
        lease = f"--force-with-lease={ref}:{over or ''}"
        await self._git("push", *care, lease, self.remote, f"{commit}:{ref}")

    async def _git(self, *arguments: str) -> str:
        return await self._run(["git", *arguments], "", PUSH_SECONDS)

    async def _api(self, method: str, path: str, fields: object = None) -> Any:
        argv = ["gh", "api", "--method", method, f"repos/{self.owner}/{self.name}/{path}"]
        # Any other name is an alias in ssh's config, and `gh` then takes its default host.
        if "." in self.host and not self.host.removeprefix("ssh.").startswith("github.com"):
            argv += ["--hostname", self.host]
        if fields:
            argv += ["--input", "-"]
        return json.loads(await self._run(argv, json.dumps(fields) if fields else "", API_SECONDS))

    async def _run(self, argv: Sequence[str], stdin: str, seconds: float) -> str:
        env = child_environment({}, drop=(*GIT_LOCATIONS, "CLICOLOR_FORCE", "GH_FORCE_TTY"))
        name = " ".join(argv[:2])
        with trio.move_on_after(seconds):
            try:
                done = await run_briefly(
                    argv, env=env, cwd=self.repository.root, stdin=stdin.encode(), keep=1 << 26
                )
            except OSError as error:
                raise InputError(f"cannot run {argv[0]}: {error.strerror}") from None
            if done.returncode:
                raise InputError(f"{name} says: {one_line(f'{done.stderr} {done.stdout}', 600)}")
            return done.stdout
        raise InputError(f"{name} did not finish in {seconds:g} s")
