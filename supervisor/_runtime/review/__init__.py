"""What a person does with results: accept, reject, revise, or open pull requests."""
