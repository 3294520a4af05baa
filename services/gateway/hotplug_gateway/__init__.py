"""The gateway service: HTTP, SSE, WebSocket and the console."""
