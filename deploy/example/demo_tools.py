import socket


def replica() -> str:
    """Names the container that runs this tool."""
    return socket.gethostname()
