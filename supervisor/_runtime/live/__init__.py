"""One live agent, with its calls, its silences and its requests."""
