"""A connection that is given up must not deliver a command after that command's undo."""

import asyncio
import socket
import struct


def discard_on_close(transport: asyncio.BaseTransport) -> None:
    """Otherwise the kernel goes on sending what is left, for minutes, even when this process has died."""
    transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
