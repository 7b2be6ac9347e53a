import threading
from contextlib import contextmanager
from http.server import ThreadingHTTPServer


@contextmanager
def serving(handler, state):
    """Serves on loopback, and yields the URL. The handler finds `state` on its server."""
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.state = state
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
