"""A local service that accepts 10 requests per second and rejects the rest with 429. It prints its URL."""

import json
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import unquote

MAX_REQUESTS_PER_SECOND: int = 10


class Handler(BaseHTTPRequestHandler):
    window_start: float = 0.0
    request_count: int = 0

    def do_GET(self) -> None:
        now = time.monotonic()
        if now - Handler.window_start >= 1:
            Handler.window_start, Handler.request_count = now, 0
        Handler.request_count += 1
        if Handler.request_count > MAX_REQUESTS_PER_SECOND:
            self.send_response(429)
            self.send_header("Retry-After", "1")
            self.end_headers()
            return
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"upper": unquote(self.path[1:]).upper()}).encode())


server: HTTPServer = HTTPServer(("127.0.0.1", 0), Handler)
print(f"http://127.0.0.1:{server.server_port}", flush=True)
server.serve_forever()
