"""A WSGI application with a cheap and a dear endpoint."""

import json
from urllib.parse import parse_qs
from wsgiref.types import StartResponse, WSGIEnvironment

# A request of size 1 takes this many rounds.
ROUNDS = {"/cheap": 110, "/dear": 550, "/healthz": 0}
ITEMS = [{"id": number, "name": "item", "price": number * 1.5} for number in range(50)]


def application(environ: WSGIEnvironment, start_response: StartResponse) -> list[bytes]:
    size = float(parse_qs(environ["QUERY_STRING"]).get("size", ["0"])[0])
    for _ in range(int(size * ROUNDS[environ["PATH_INFO"]])):
        json.loads(json.dumps(ITEMS))
    start_response("200 OK", [("Content-Length", "0")])
    return []
