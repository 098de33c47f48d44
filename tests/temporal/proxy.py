"""A way to the server that can be cut, or that asks for TLS."""

import asyncio
import threading
from contextlib import contextmanager, suppress


class Proxy:
    address = None
    cut = False
    """While it is set, bytes go nowhere and no connection is closed, as when a cable is pulled."""


@contextmanager
def open_proxy(target, tls=None):
    proxy, loop, closing = Proxy(), asyncio.new_event_loop(), asyncio.Event()

    async def copy(reader, writer):
        with suppress(OSError):
            while data := await reader.read(1 << 16):
                while proxy.cut:  # noqa: ASYNC110
                    await asyncio.sleep(0.1)
                writer.write(data)
        writer.transport.abort()

    async def serve(reader, writer):
        far_reader, far_writer = await asyncio.open_connection(*target.split(":"))
        try:
            with suppress(asyncio.CancelledError):
                await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))
        finally:
            for end in (writer, far_writer):
                end.transport.abort()

    def run():
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            runner.run(closing.wait())
            server.close()

    server = loop.run_until_complete(asyncio.start_server(serve, "127.0.0.1", 0, ssl=tls))
    proxy.address = f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
    (thread := threading.Thread(target=run)).start()
    try:
        yield proxy
    finally:
        loop.call_soon_threadsafe(closing.set)
        thread.join()
