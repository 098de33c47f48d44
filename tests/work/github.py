"""GitHub's REST API for pull requests, as far as we use it. Its state is one JSON file.

The fields and refusals are those of "REST API endpoints for pull requests" in GitHub's docs. Run as
a script, this stands in for `gh api`.
"""

import json
import subprocess
import sys
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

NAME = "owner/project"
URL = f"https://github.com/{NAME}"


class GitHub:
    def __init__(self, folder):
        self.file = Path(folder, "pulls.json")
        self.bare = Path(folder, "remote.git")

    @property
    def pulls(self):
        return json.loads(self.file.read_text()) if self.file.exists() else []

    def change(self, number, /, **fields):
        pulls = self.pulls
        pulls[number - 1 : number] = [{**(pulls[number - 1 :] or [{}])[0], **fields}]
        self.file.write_text(json.dumps(pulls))
        return pulls[number - 1]

    def answer(self, method, target, fields):
        """Return a status and a body."""
        url = urlsplit(target)
        number = url.path.strip("/").removeprefix(f"repos/{NAME}/pulls").strip("/")
        if method == "GET" and not number:
            query = {name: value for name, (value,) in parse_qs(url.query).items()}
            state = query.get("state", "open")
            found = [pull for pull in self.pulls if state in ("all", pull["state"])]
            return 200, [p for p in found if query.get("head") in (None, p["head"]["label"])][::-1]
        if method == "POST" and not number:
            return self._open(fields)
        if method == "PATCH" and number.isdigit():
            base = {"base": {"ref": fields["base"]}} if "base" in fields else {}
            return 200, self.change(int(number), **{**fields, **base})
        return 404, {"message": "Not Found"}

    def _open(self, fields):
        head, base = fields["head"], fields["base"]
        ahead = ["git", "-C", self.bare, "rev-list", f"refs/heads/{base}..refs/heads/{head}"]
        is_double = any(p["state"] == "open" and p["head"]["ref"] == head for p in self.pulls)
        if is_double or not subprocess.run(ahead, capture_output=True).stdout:
            return 422, {"message": "Validation Failed"}
        number = len(self.pulls) + 1
        refs = {"head": {"ref": head, "label": f"owner:{head}"}, "base": {"ref": base}}
        known = {"html_url": f"{URL}/pull/{number}", "state": "open", "merged_at": None}
        return 201, self.change(number, number=number, **{**fields, **refs, **known})


if __name__ == "__main__":
    folder, _, _, method, target, *options = sys.argv[1:]
    status, body = GitHub(folder).answer(method, target, options and json.load(sys.stdin))
    print(json.dumps(body))
    sys.exit(status >= 400)
