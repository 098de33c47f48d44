"""The errors that providers give, in the forms in which agents pass them on."""

import pytest

from supervisor.agents import _failures
from supervisor.agents._acp.wire import kind_of_error
from supervisor.agents._codex.wire import failure
from supervisor.agents._failures import looks_like_error
from supervisor.agents._jsonrpc import RpcError


@pytest.mark.parametrize(
    ("message", "status", "kind"),
    [
        ("Your credit balance is too low to access the Anthropic API.", 400, "login"),
        ("You have reached your specified workspace API usage limits.", 400, "login"),
        ("API key not valid. Please pass a valid API key.", 400, "login"),
        ("prompt is too long: 250000 tokens > 200000 maximum", 400, "context"),
        ("This model's maximum context length is 8192 tokens.", 400, "context"),
        ("messages.0: must not be empty", 400, "rejected"),
        ("The provided model identifier is invalid.", 400, "launch"),
        ("model: claude-mistyped", 404, "launch"),
        ("You have reached your usage limit", 429, "provider"),
        *(("anything", status, "provider") for status in (500, 502, 503, 504, 529)),
        ("Internal error: 429 slow down", None, "provider"),
        ("unexpected status 502 Bad Gateway", None, "provider"),
        ("Internal error: Connection error.", None, "provider"),
        ("cannot parse line 500 of the file", None, "error"),
        ("too many tools, the most is: 500", None, "error"),
        ("the file is too big: 500,000 bytes", None, "error"),
    ],
)
def test_an_error_is_known_by_its_status_and_its_words(message, status, kind):
    assert _failures.kind_of(message, status=status) == kind


@pytest.mark.parametrize(
    ("message", "data", "kind"),
    [
        ("Internal error", {"details": "401 no"}, "login"),
        ("Internal error: no", {"errorKind": "rate_limit"}, "provider"),
        ("Internal error: invalid x-api-key", {"errorName": "APIError"}, "login"),
        ("Internal error: prompt is too long", {"errorName": "APIError"}, "context"),
        ("Internal error: messages.0: is empty", {"errorName": "APIError"}, "rejected"),
        ("Internal error: no", {"errorName": "APIError"}, "provider"),
        ("Internal error: no", {"service": "session"}, "error"),
    ],
)
def test_an_acp_agents_internal_error_is_looked_into(message, data, kind):
    error = RpcError("session/prompt", {"code": -32603, "message": message, "data": data})
    assert kind_of_error(error) == kind


def test_an_unknown_model_fails_each_job_in_the_same_words():
    first, second = (
        _failures.cause("launch", f"no such model, request id: req_{number}") for number in (1, 2)
    )
    assert first == second


@pytest.mark.parametrize(
    ("text", "is_error"),
    [
        ("Error: Request timed out.", True),
        ("503 Service Unavailable", True),
        ("Error calling the model: 503 Service Unavailable", True),
        ("Request failed with status code 429", True),
        ("Fix KeyError: handle the missing quota field", False),
        ("503 Service Unavailable is what the proxy should send.", False),
    ],
)
def test_an_answer_is_an_error_only_if_it_is_worded_as_one(text, is_error):
    assert (looks_like_error(text) and _failures.kind_of(text) == "provider") == is_error


@pytest.mark.parametrize(
    ("message", "kind"),
    [
        ("You've hit your usage limit. Upgrade to Plus, or purchase more credits.", "provider"),
        ("Quota exceeded. Check your plan and billing details.", "login"),
    ],
)
def test_codex_waits_out_a_limit_whatever_it_offers_to_sell(message, kind):
    error = {"message": message, "codexErrorInfo": "usageLimitExceeded"}
    assert failure({"status": "failed", "error": error}, None).kind == kind
