"""The Unix socket, the WebSocket API and the page."""
