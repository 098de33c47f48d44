"""The live view, for a Trio app: a page and a WebSocket API that show what a supervisor does."""

from ._server.web import LiveView, open_live_view

__all__ = ["LiveView", "open_live_view"]
