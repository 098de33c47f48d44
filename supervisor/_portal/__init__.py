"""Reach a supervisor, whose Trio loop has a thread of its own, from asyncio or plain code."""
