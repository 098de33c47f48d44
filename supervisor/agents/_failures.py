"""What kind of failure a provider's error is, for every agent that passes such errors on.

The kind matters most in a batch. An error that says nothing of the job must pause or halt the
batch, or one outage would fail every job in it for good. Time mends a `provider` error, while
`login` covers whatever a person must mend in the account, such as a lack of credit.
"""

import re
from collections.abc import Mapping

from .._core.outcome import Cause, CauseKind

_BY_STATUS: Mapping[object, CauseKind] = {
    **dict.fromkeys((401, 402, 403), "login"),
    **dict.fromkeys((400, 404, 413, 422), "rejected"),
    # Those from 520 to 524 come from a proxy that cannot reach the provider behind it.
    **dict.fromkeys((408, 429, 500, 502, 503, 504, *range(520, 525), 529), "provider"),
}
# Claude Code's names for its errors, which claude-agent-acp passes on too.
_BY_CLAUDE_NAME: Mapping[object, CauseKind] = {
    "no_credential": "login",
    "authentication_failed": "login",
    "oauth_org_not_allowed": "login",
    "account_on_hold": "login",
    "verification_required": "login",
    "cloud_credential_error": "login",
    "billing_error": "login",
    "rate_limit": "provider",
    "overloaded": "provider",
    "server_error": "provider",
    "connection_failed": "provider",
    "model_not_found": "launch",
}


def _any_of(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns), re.IGNORECASE)


# These come with a status that would blame the request, so only their words tell them apart.
_DESPITE_STATUS: tuple[tuple[re.Pattern[str], CauseKind], ...] = (
    (
        _any_of(
            r"(prompt|input)( is| as)? too long|context[ _](length|window)[ _]exceeded",
            r"exceed(s|ed)? (the |this )?(model's |available )?(maximum )?context",
            r"maximum context length|input token count .{0,20}exceeds",
        ),
        "context",
    ),
    (
        _any_of(
            r"credit balance is too low",
            r"(insufficient|out of|more) (credit|balance|funds)",
            r"(specified [\w ]{1,20} usage|spend(ing)?|billing|hard)[ _]limit",
            r"insufficient_quota|exceeded your current quota|check your plan and billing",
            r"upgrade your plan|upgrade to Plus|ActionRequiredError:",
            r"api key (not valid|expired)",
        ),
        "login",
    ),
    (
        _any_of(
            r"model[ _]not[ _]found",
            r"\bmodels?[ /]\S+ (is |was )?(not found|does not exist)",
            r"\b(unknown|invalid) model|model identifier is invalid|not a valid model",
            # This is all that Anthropic says of a model that it does not have.
            r"(?m:(?:^|: |\d |\")model: \S+$)",
        ),
        "launch",
    ),
)
# opencode passes on a provider's words without its status, and a failed connection has none.
_WITHOUT_STATUS: tuple[tuple[re.Pattern[str], CauseKind], ...] = (
    (
        _any_of(
            r"(invalid|incorrect|missing) (x-)?(api[ _-]?key|bearer token)",
            r"api key is (invalid|missing)",
            r"unauthori[sz]ed|authentication[ _](error|failed|required)|token has expired",
        ),
        "login",
    ),
    (
        _any_of(
            r"(rate|usage)[ _-]?limit|too many requests|overloaded|quota|resource[ _]exhausted",
            r"internal server error|server had an error|bad gateway|gateway time-?out",
            r"service unavailable|(cannot|could not|unable to) connect|\bRetriableError:",
            r"(connection|network) (error|refused|failed)",
            r"request timed out|socket hang up",
            r"fetch failed|ECONNREFUSED|ECONNRESET|ENOTFOUND|EAI_AGAIN|ETIMEDOUT",
        ),
        "provider",
    ),
)
_STATUS_IN_TEXT = _any_of(
    r"(?:^|\berror: |\bstatus(?: code)?:? |\bHTTP |\b(?:error|request|found) \()"
    r"([45]\d\d)\b(?![.,]\d)"
)
_ERROR_HEADING = _any_of(
    r"\W*(?!fix|handle|add|return|raise)([\w-]+ ){0,2}\w*error( calling the \w+)?\]?:",
    r"[45]\d\d (service unavailable|too many requests|bad gateway|internal server error)\W*$",
    r"rate limit exceeded\.|you've hit your usage limit|request failed with status code \d+\W*$",
)
_REQUEST_ID = re.compile(r"""[,(]? ?["']?request[ _-]?id["']?: ?["']?[\w-]+["')]?""", re.IGNORECASE)
_ENOUGH = 2000


def kind_of(message: str, *, status: object = None, names: tuple[object, ...] = ()) -> CauseKind:
    """Classify an error by its HTTP status, Claude Code's `names` for it, and its words."""
    message = message[:_ENOUGH]
    for name in names:
        if name in _BY_CLAUDE_NAME:
            return _BY_CLAUDE_NAME[name]
    if status not in _BY_STATUS and (quoted := _STATUS_IN_TEXT.search(message)):
        status = int(quoted[1])
    by_status = _BY_STATUS.get(status)
    for pattern, kind in _DESPITE_STATUS:
        if by_status != "provider" and pattern.search(message):
            return kind
    if by_status:
        return by_status
    for pattern, kind in _WITHOUT_STATUS:
        if pattern.search(message):
            return kind
    return "rejected" if "invalid_request" in names else "error"


def looks_like_error(text: str) -> bool:
    """Whether a text begins as a program's error does, with the likes of "API Error:"."""
    return bool(_ERROR_HEADING.match(text[:_ENOUGH]))


def cause(kind: CauseKind, message: str) -> Cause:
    if kind == "launch":
        # A batch halts when jobs fail to start in the very same words.
        message = _REQUEST_ID.sub("", message)
    return Cause(kind, message)
