"""A web server on the loopback address, standing in for a remote index or data host."""

import contextlib
import functools
import http.server
import socket
import threading
import urllib.parse


class Files(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *args):
        self.server.requests.append(self.path)


class Proxy(Files):
    """Answers for any host from its own folder."""

    def send_head(self):
        self.path = urllib.parse.urlsplit(self.path).path
        return super().send_head()


@contextlib.contextmanager
def serving(folder, handler=Files):
    """Yields the server, with its `url`, its folder as `site` and the `requests` so far."""
    bound = functools.partial(handler, directory=str(folder))
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), bound) as server:
        server.url, server.requests = f"http://127.0.0.1:{server.server_port}", []
        server.site = folder
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@contextlib.contextmanager
def dead_server(listening):
    """Yields a URL that refuses connections or, if `listening`, takes them and never answers."""
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        if listening:
            port.listen()
        yield f"http://127.0.0.1:{port.getsockname()[1]}"
