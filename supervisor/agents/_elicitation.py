"""Put a form to a person, one field at a time. Codex and ACP both use MCP's format for it."""

import math
from typing import Any

from ._interface import Report
from ._jsonrpc import Json

_BOOLEANS = {"yes": True, "y": True, "true": True, "no": False, "n": False, "false": False}


def question(text: str, options: list[str]) -> str:
    return f"{text} ({' / '.join(options)})" if options else text


async def fill_in(report: Report, form: Json, call: str | None) -> Json:
    """The reply to an elicitation. `call` is the call that waits for it, if that is known."""
    if form.get("mode", "form") != "form":
        report.diagnostic(f"declined a request that is not a form: {form.get('message')}")
        return {"action": "decline"}
    message, schema = form["message"], form["requestedSchema"]
    if not schema.get("properties"):  # it only wants consent
        answer = await report.ask(question(message, ["yes", "no"]), call)
        agreed = _BOOLEANS.get((answer or "").strip().lower())
        return {"action": "accept", "content": {}} if agreed else {"action": "decline"}
    content = {}
    for name, field in schema["properties"].items():
        label = field.get("description") or field.get("title") or name
        options = ["yes", "no"] if field.get("type") == "boolean" else list(_choices(field))
        answer = await report.ask(question(f"{message}\n{label}", options), call)
        if answer is None:
            return {"action": "decline"}
        if answer.strip() or name in (schema.get("required") or ()):
            try:
                content[name] = _value(field, answer.strip())
            except (KeyError, ValueError):
                report.diagnostic(f"declined a form, since the answer does not fit its {name}")
                return {"action": "decline"}
    return {"action": "accept", "content": content}


def _choices(field: Json) -> dict[str, str]:
    """Its values, by the names that a person sees."""
    field = field.get("items") or field
    titled = field.get("oneOf") or field.get("anyOf") or ()
    return {
        **{value: value for value in field.get("enum") or ()},
        **{option.get("title") or option["const"]: option["const"] for option in titled},
    }


def _value(field: Json, answer: str) -> Any:
    choices = {name.lower(): value for name, value in _choices(field).items()}
    match field.get("type"):
        case "boolean":
            return _BOOLEANS[answer.lower()]
        case "integer":
            return int(answer)
        case "number":
            if not math.isfinite(number := float(answer)):
                raise ValueError(answer)
            return number
        case "array":
            return [choices[part.strip().lower()] for part in answer.split(",")]
    return choices[answer.lower()] if choices else answer
