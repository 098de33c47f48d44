"""Who serves an agent's model, by the names in OpenTelemetry's GenAI conventions."""

_BY_KIND = {"claude-code": "anthropic", "codex": "openai"}
# An agent that can use many providers puts one of these before the model's name, with a slash.
_BY_PREFIX = {
    "google": "gcp.gemini",
    "google-vertex": "gcp.vertex_ai",
    "amazon-bedrock": "aws.bedrock",
    "azure": "azure.ai.openai",
    "mistral": "mistral_ai",
    "xai": "x_ai",
}
_BY_FAMILY = {
    "claude": "anthropic",
    "gemini": "gcp.gemini",
    "gpt": "openai",
    "grok": "x_ai",
    "deepseek": "deepseek",
    "mistral": "mistral_ai",
    "qwen": "alibaba",
}


def provider_name(kind: str, model: str | None) -> str | None:
    """ACP is no provider, so there we go by the model. Return None if that does not tell."""
    if kind != "acp":
        return _BY_KIND.get(kind, kind)
    model = (model or "").lower()
    prefix, slash, _ = model.partition("/")
    if slash:
        return _BY_PREFIX.get(prefix, prefix)
    return next((name for family, name in _BY_FAMILY.items() if family in model), None)
