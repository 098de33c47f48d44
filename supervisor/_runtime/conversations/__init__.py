"""Agents that are kept between messages, and the pool that bounds them."""
