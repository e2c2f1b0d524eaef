"""A static host whose headers, files and faults a test can change while it serves."""

import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

ISOLATION = {
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Embedder-Policy": "require-corp",
}


class StaticHost(ThreadingHTTPServer):
    """Serves ``folder`` at ``url`` for the length of a ``with`` block.

    ``edits`` maps a file's name to a function of its bytes, which returns other bytes, or None for
    a 404. The connection breaks halfway through each file that ``cut`` names.
    """

    request_queue_size = 128

    def __init__(self, folder, headers=()):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.folder, self.headers = Path(folder), dict(headers)
        self.edits, self.cut, self.requested = {}, set(), []
        self.url = f"http://127.0.0.1:{self.server_port}/"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """Browsers drop connections whenever a page closes."""


class _Handler(SimpleHTTPRequestHandler):
    def __init__(self, request, address, server):
        super().__init__(request, address, server, directory=server.folder)

    def do_GET(self):
        host = self.server
        path = Path(self.translate_path(self.path))
        name = path.relative_to(host.folder).as_posix()
        host.requested.append(name)
        # Two builds can be written within the second that this header tells apart.
        del self.headers["If-Modified-Since"]
        if name not in host.edits and name not in host.cut:
            super().do_GET()
            return
        data = host.edits.get(name, bytes)(path.read_bytes())
        if data is None:
            self.send_error(404)
            return
        self.send_response(200)
        self.send_header("Content-Type", self.guess_type(name))
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data[: len(data) // 2] if name in host.cut else data)

    def end_headers(self):
        for name, value in {"Cache-Control": "no-cache", **self.server.headers}.items():
            self.send_header(name, value)
        super().end_headers()

    def log_message(self, *arguments):
        pass
