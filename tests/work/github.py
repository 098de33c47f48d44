"""GitHub's API for one repository, as far as we use it. Its pull requests are in one JSON file.

The parameters and statuses are those of "REST API endpoints for pull requests" in GitHub's docs.
The docs do not list the reasons for a 422, so those follow replies that users have published.
A reply has only some of the real fields, and a list is never cut into pages.

Run as a script, this stands in for `gh api`. `Server` answers the real `gh`.
"""

import json
import re
import socketserver
import subprocess
import sys
import tempfile
import threading
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

NAME = "owner/project"
URL = f"https://github.com/{NAME}"
TOKEN = "dummy-github-token"
LONGEST_BODY = 65_536
_ROUTE = re.compile(rf"/?repos/{NAME}/pulls(?:/(\d+))?", re.IGNORECASE)
_CLOSES = re.compile(
    rf"\b(?:close[sd]?|fix(?:e[sd])?|resolve[sd]?):?\s+(?:(?:{NAME})?#|{URL}/issues/)(\d+)",
    re.IGNORECASE,
)
_NOT_FOUND = 404, {"message": "Not Found", "status": "404"}


def _refusal(**error):
    errors = [{"resource": "PullRequest", "code": "custom", **error}]
    return 422, {"message": "Validation Failed", "errors": errors, "status": "422"}


class GitHub:
    def __init__(self, folder):
        self.file = Path(folder, "pulls.json")
        self.bare = Path(folder, "remote.git")
        self.issues = {}
        """The open ones, by number. As on GitHub, no pull request gets an issue's number."""
        self._issues_filed = 0

    @property
    def pulls(self):
        return json.loads(self.file.read_text()) if self.file.exists() else []

    # What people do

    def file_issue(self, title, body):
        self._issues_filed += 1
        number = self._issues_filed + len(self.pulls)
        url = f"{URL}/issues/{number}"
        self.issues[number] = {"number": number, "title": title, "body": body, "url": url}
        return number

    def change(self, number, /, **fields):
        pulls = {pull["number"]: pull for pull in self.pulls}
        pulls[number] = {**pulls.get(number, {}), **fields}
        self.file.write_text(json.dumps(list(pulls.values())))
        return pulls[number]

    def squash(self, number, *, message=None, delete_branch=True):
        """Press "Squash and merge". By default, the message is that of the request's commits."""
        pull = self._pull(number)
        head, base = pull["head"]["ref"], pull["base"]["ref"]
        if message is None:
            message = self._git("log", "--reverse", "--format=%B", f"{base}..{head}")
        with tempfile.TemporaryDirectory() as clone:
            self._git("clone", "--quiet", "--branch", base, ".", clone)
            self._git("-C", clone, "merge", "--squash", f"origin/{head}")
            self._git("-C", clone, "commit", "-m", f"{pull['title']} (#{number})\n\n{message}")
            self._git("-C", clone, "push", "--quiet")
        self.change(number, state="closed", merged_at="2025-01-01T00:00:00Z")
        if base == self._git("symbolic-ref", "--short", "HEAD"):
            for issue in _CLOSES.findall(f"{pull['title']}\n{pull['body']}\n{message}"):
                self.issues.pop(int(issue), None)
        if delete_branch:
            self._git("branch", "-D", head)
            for other in self.pulls:
                if other["state"] == "open" and other["base"]["ref"] == head:
                    self.change(other["number"], base={"ref": base})

    # The API

    def answer(self, method, target, fields):
        """Return a status and a body."""
        url = urlsplit(target)
        if (method, url.path) == ("POST", "/graphql") and "query IssueList" in fields["query"]:
            return 200, self._list_issues()
        if not (route := _ROUTE.fullmatch(url.path)):
            return _NOT_FOUND
        if method == "GET" and not route[1]:
            return 200, self._list(
                **{name: value for name, (value,) in parse_qs(url.query).items()}
            )
        if method == "POST" and not route[1]:
            return self._open(fields)
        if method == "PATCH" and (pull := self._pull(int(route[1] or 0))):
            return self._update(pull, fields)
        return _NOT_FOUND

    def _list_issues(self):
        nodes = list(self.issues.values())[::-1]
        issues = {"totalCount": len(nodes), "nodes": nodes, "pageInfo": {"hasNextPage": False}}
        return {"data": {"repository": {"hasIssuesEnabled": True, "issues": issues}}}

    def _list(self, state="open", head=None):
        found = [pull for pull in reversed(self.pulls) if state in ("all", pull["state"])]
        return [pull for pull in found if head in (None, pull["head"]["label"])]

    def _open(self, fields):
        for name in ("title", "head", "base"):
            if not fields.get(name):
                return _refusal(field=name, code="missing_field")
        head, base, body = fields["head"], fields["base"], fields.get("body") or None
        if refusal := self._fault(head, base, body):
            return refusal
        if any(p["base"]["ref"] == base for p in self._list(head=f"owner:{head}")):
            return _refusal(message=f"A pull request already exists for owner:{head}.")
        if not self._git("rev-list", f"refs/heads/{base}..refs/heads/{head}"):
            return _refusal(message=f"No commits between {base} and {head}")
        number = self._issues_filed + len(self.pulls) + 1
        refs = {"head": {"ref": head, "label": f"owner:{head}"}, "base": {"ref": base}}
        given = {"title": fields["title"], "body": body, "draft": fields.get("draft", False)}
        known = {"html_url": f"{URL}/pull/{number}", "state": "open", "merged_at": None}
        return 201, self.change(number, number=number, **refs, **given, **known)

    def _update(self, pull, fields):
        changes = {name: fields[name] for name in ("title", "body", "state") if name in fields}
        if "base" in fields:
            if pull["state"] == "closed":
                message = "Cannot change the base branch of a closed pull request."
                return _refusal(field="base", code="invalid", message=message)
            changes["base"] = {"ref": fields["base"]}
        base = fields.get("base", pull["base"]["ref"])
        refusal = self._fault(pull["head"]["ref"], base, fields.get("body"))
        return refusal or (200, self.change(pull["number"], **changes))

    def _fault(self, head, base, body):
        branches = self._git("branch", "--format=%(refname:short)").split()
        for name, branch in (("base", base), ("head", head)):
            if branch not in branches:
                return _refusal(field=name, code="invalid")
        if len(body or "") > LONGEST_BODY:
            message = f"body is too long (maximum is {LONGEST_BODY} characters)"
            return _refusal(field="body", message=message)
        return None

    def _pull(self, number):
        return next((pull for pull in self.pulls if pull["number"] == number), None)

    def _git(self, *arguments):
        return subprocess.check_output(["git", *arguments], cwd=self.bare, text=True).strip()


class Server(socketserver.UnixStreamServer):
    """With `path` as its `http_unix_socket`, `gh` sends every request here, as plain HTTP."""

    def __init__(self, hub, path):
        super().__init__(str(path), _Handler)
        self.hub = hub
        self.requests = []
        """The method and the status of each."""
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *details):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def read_body(self):
        if self.headers["Transfer-Encoding"] != "chunked":  # as it is for `gh api --input -`
            return self.rfile.read(int(self.headers["Content-Length"] or 0))
        body = b""
        while chunk := self.rfile.read(int(self.rfile.readline(), 16) + 2).removesuffix(b"\r\n"):
            body += chunk
        return body

    def do_GET(self):
        fields = json.loads(self.read_body() or "{}")
        status, body = 401, {"message": "Bad credentials", "status": "401"}
        if self.headers["Authorization"] in (f"token {TOKEN}", f"Bearer {TOKEN}"):
            status, body = self.server.hub.answer(self.command, self.path, fields)
        self.server.requests.append((self.command, status))
        data = json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json; charset=utf-8")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    do_POST = do_PATCH = do_GET


if __name__ == "__main__":
    folder, _, _, method, target, *options = sys.argv[1:]
    status, body = GitHub(folder).answer(method, target, options and json.load(sys.stdin))
    print(json.dumps(body))
    sys.exit(status >= 400)
