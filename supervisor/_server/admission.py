"""Who may use the live view, judged from the head of one HTTP request."""

import ipaddress
import re
import secrets
from urllib.parse import parse_qs

import attrs
import h11

_HOST = re.compile(r"(?:\[(?P<v6>[0-9a-f:.]+)\]|(?P<name>[a-z0-9._-]+))(?::[0-9]{1,5})?")


@attrs.frozen
class Admission:
    names: frozenset[str]
    """What a Host header may call us, apart from an IP address."""
    token: str = attrs.field(factory=lambda: secrets.token_urlsafe(24), repr=False)

    def refusal(self, request: h11.Request) -> str | None:
        headers = [(name, value.decode("latin-1")) for name, value in request.headers]
        host = dict(headers).get(b"host", "").lower()
        if not self._knows(host):
            return "This is not a name that the live view answers to."
        # Only a browser sends Origin, and it is the one header that another site cannot choose.
        ours = (f"http://{host}", f"https://{host}")
        if any(name == b"origin" and value.lower() not in ours for name, value in headers):
            return "The live view takes no requests from other sites."
        query = parse_qs(request.target.decode("latin-1").partition("?")[2])
        bearer = dict(headers).get(b"authorization", "").removeprefix("Bearer ")
        given = query.get("token", [bearer])[0]
        if not secrets.compare_digest(given.encode(), self.token.encode()):
            return "The token is missing or wrong. Open the address that the supervisor printed."
        return None

    def _knows(self, host: str) -> bool:
        # Any port will do, since a tunnel changes it. DNS rebinding needs a name, not an address.
        match = _HOST.fullmatch(host)
        if match is None:
            return False
        name = match["v6"] or match["name"]
        try:
            ipaddress.ip_address(name)
        except ValueError:
            return name in self.names
        return True
