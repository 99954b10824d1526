"""Serve a run over HTTP on loopback, and lose no acknowledged event, even to `kill -9`.

Usage: python service.py RUN [PORT]
POST {"id": ..., "src": ..., "dst": ..., "t": ...} to score an event and take it in. A client
that gets no answer sends the event again, and its id makes it count once.
"""

import json
import os
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import dgnn_fast

SAVE_EVERY = 1000

run = Path(sys.argv[1])
model = dgnn_fast.load(run)
model.late = "clamp"  # With several clients, some calls arrive a moment late.
log = run.with_name(f"{run.name}.log").open("a+")
unsaved = 0


def observe(event):
    columns = event["src"], event["dst"], event["t"], event.get("features")
    return model.observe(*columns, event_ids=event["id"])


def save():
    """A kill between these steps is harmless, as the log's events then count as repeats."""
    global unsaved
    model.save(run)
    log.truncate(unsaved := 0)


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        global unsaved
        try:
            event = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            score = model.score(event["src"], event["dst"], event["t"])[0]
            status, answer = 200, {"score": score, "added": observe(event)}
        except (KeyError, TypeError, ValueError) as error:
            status, answer = 400, {"error": repr(error)}
        else:  # The event is on the disk before the client hears of it.
            print(json.dumps(event), file=log, flush=True)
            os.fsync(log.fileno())
            unsaved += 1
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())
        if unsaved >= SAVE_EVERY:
            save()


log.seek(0)
for line in log:
    if line.endswith("\n"):  # A line that was cut short was never acknowledged.
        observe(json.loads(line))
save()
server = HTTPServer(("127.0.0.1", int(sys.argv[2]) if sys.argv[2:] else 0), Handler)
print(f"Listening on port {server.server_port}", flush=True)
server.serve_forever()
