"""Agents that hand work to one another: addresses, mail, dispatch and gates."""
