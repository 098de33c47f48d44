"""Tiebreakers that reach a model through its maker's SDK."""

import importlib.util
import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar
from urllib.parse import urlsplit

import attrs
import trio

from .._core.errors import InputError
from .._core.tiebreak import Overdue, Verdict
from ._question import INSTRUCTIONS, question, verdict_in

if TYPE_CHECKING:
    import anthropic
    import openai

# No agent reads this. Claude Code would bill a key in the SDK's own variable for all its work.
KEY_VARIABLE = "SUPERVISOR_TIEBREAKER_KEY"
MAX_TOKENS = 1024
RETRIES = 1  # the watchdog allows 30 s in all
# These say what a request is, and nothing of who sends it.
_PLAIN_HEADERS = (
    "host", "accept", "accept-encoding", "connection", "content-length", "content-type",
    "user-agent", "anthropic-version",
)  # fmt: skip


@attrs.frozen(kw_only=True)
class _Sdk:
    kind: ClassVar[str]
    """Also the name of the SDK, and of our extra that installs it."""
    asks_a_model: ClassVar[bool] = True

    base_url: str | None = attrs.field(default=None)
    """The server to ask, in place of the SDK's own. It gets only a key that you name."""
    api_key: str | None = attrs.field(default=None, repr=False)
    """The key. By default it is read from ``SUPERVISOR_TIEBREAKER_KEY``, or else from the SDK's
    usual variable.
    """
    api_key_env: str | None = None
    """The variable that holds the key."""

    @base_url.validator
    def _is_http(self, _: object, url: str | None) -> None:
        if url is not None and not url.lower().startswith(("http://", "https://")):
            raise InputError("base_url must begin with http:// or https://")

    def check(self) -> None:
        """Raise `InputError` if it could never answer."""
        if importlib.util.find_spec(self.kind) is None:
            extra = f"trio-agent-supervisor[{self.kind}]"
            raise InputError(f"the {self.kind} tiebreaker needs its SDK: install {extra}")
        if self.api_key_env and not self._own_key:
            raise InputError(f"the tiebreaker's key is missing: set {self.api_key_env}")

    @property
    def secrets(self) -> Mapping[str, str]:
        return {"API_KEY": self._own_key or "", "BASE_URL": self.base_url or ""}

    @property
    def key_variable(self) -> str | None:
        """The variable from which its key comes, if one does."""
        if self.api_key:
            return None
        if self.api_key_env or self._own_key:
            return self.api_key_env or KEY_VARIABLE
        return None if self.base_url else f"{self.kind.upper()}_API_KEY"

    @property
    def _own_key(self) -> str | None:
        # A server at a `base_url` gets only a key that was named for it.
        default = "" if self.base_url else KEY_VARIABLE
        return self.api_key or os.environ.get(self.api_key_env or default)

    @property
    def _key(self) -> str | None:
        # Given None, the SDK finds the user's key for its maker, which no other server may see.
        return self._own_key or ("none" if self.base_url or self.api_key_env else None)

    def _http_options(self, credentials: Mapping[str, str]) -> dict[str, Any]:
        """Options for an HTTP client that sends `credentials`, and no others, to `base_url`.

        An SDK adds whatever it finds in the environment: a token, custom headers, the ids of an
        organisation and a project. Which of those differs by version, so we list what may go.
        """
        url_has_password = "@" in urlsplit(self.base_url or "").netloc

        async def restrict(request: Any) -> None:
            from_url = request.headers.get("authorization") if url_has_password else None
            for name in list(request.headers):
                if name.lower() not in _PLAIN_HEADERS:
                    del request.headers[name]
            request.headers.update(credentials)
            if from_url:
                request.headers["authorization"] = from_url

        # A redirect could take the key to yet another server.
        return {"event_hooks": {"request": [restrict]}, "follow_redirects": False}


@attrs.frozen(kw_only=True)
class Anthropic(_Sdk):
    """Asks a Claude model through the Messages API. It needs the extra ``[anthropic]``."""

    kind: ClassVar[str] = "anthropic"
    model: str = "claude-haiku-5-5"
    """The model to ask."""

    async def __call__(self, overdue: Overdue, /) -> Verdict:
        async with await trio.to_thread.run_sync(self._client, abandon_on_cancel=True) as client:
            message = await client.messages.create(
                model=self.model,
                max_tokens=MAX_TOKENS,
                system=INSTRUCTIONS,
                messages=[{"role": "user", "content": question(overdue)}],
            )
        return verdict_in("".join(block.text for block in message.content if block.type == "text"))

    def _client(self) -> "anthropic.AsyncAnthropic":
        """This blocks: the import takes seconds, and the client loads certificates."""
        import anthropic

        http = None
        if self.base_url:
            options = self._http_options({"x-api-key": self._key or ""})
            http = anthropic.DefaultAsyncHttpxClient(**options)
        client = anthropic.AsyncAnthropic(
            api_key=self._key, base_url=self.base_url, max_retries=RETRIES, http_client=http
        )
        _ = client.messages  # imported on first use
        return client


@attrs.frozen(kw_only=True)
class OpenAI(_Sdk):
    """Asks any server that offers OpenAI's chat completions. It needs the extra ``[openai]``."""

    kind: ClassVar[str] = "openai"
    model: str
    """The model to ask."""

    async def __call__(self, overdue: Overdue, /) -> Verdict:
        async with await trio.to_thread.run_sync(self._client, abandon_on_cancel=True) as client:
            # No token limit or response format: servers disagree on how to spell them.
            completion = await client.chat.completions.create(
                model=self.model,
                messages=[
                    {"role": "system", "content": INSTRUCTIONS},
                    {"role": "user", "content": question(overdue)},
                ],
            )
        return verdict_in(completion.choices[0].message.content or "")

    def _client(self) -> "openai.AsyncOpenAI":
        """This blocks, as Anthropic's does."""
        import openai

        http = None
        if self.base_url:
            options = self._http_options({"authorization": f"Bearer {self._key}"})
            http = openai.DefaultAsyncHttpxClient(**options)
        client = openai.AsyncOpenAI(
            api_key=self._key, base_url=self.base_url, max_retries=RETRIES, http_client=http
        )
        _ = client.chat.completions
        return client
