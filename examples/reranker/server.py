"""A reranking server on the CPU, on PyTorch or ONNX Runtime. It knows nothing of vramgov.

    pip install torch transformers    # or: onnxruntime tokenizers
    python examples/reranker/server.py
    curl 127.0.0.1:8000/rerank -d '{"query": "a cat", "documents": ["a kitten", "a tax form"]}'

The answer is {"scores": [...]}, in the order of the documents. load.py sends it traffic.
"""

from __future__ import annotations

import argparse
import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, HTTPServer
from socket import socket
from typing import Union

from model import HUB_NAME, Reranker, onnx_engine, pytorch_engine

REQUEST_THREADS = 4
MOST_DOCUMENTS = 128
MOST_BODY_BYTES = 4 * 2**20

Connection = Union[socket, tuple[bytes, socket]]  # as socketserver declares it


class BadRequest(Exception):
    pass


def is_text(value: object) -> bool:
    """JSON can spell half of a surrogate pair, which no tokenizer takes."""
    return isinstance(value, str) and value == value.encode(errors="replace").decode()


def parse(body: bytes) -> tuple[str, list[str]]:
    try:
        request = json.loads(body)
    except (ValueError, RecursionError) as error:
        raise BadRequest(f"the body is not JSON: {error}") from error
    if not isinstance(request, dict):
        raise BadRequest('the body must be an object with "query" and "documents"')
    query, documents = request.get("query"), request.get("documents")
    if not is_text(query):
        raise BadRequest('"query" must be a string of valid Unicode')
    if not isinstance(documents, list) or not all(map(is_text, documents)):
        raise BadRequest('"documents" must be a list of strings of valid Unicode')
    if not 1 <= len(documents) <= MOST_DOCUMENTS:
        raise BadRequest(f"there must be 1 to {MOST_DOCUMENTS} documents, not {len(documents)}")
    return str(query), documents


class Handler(BaseHTTPRequestHandler):
    server: Server
    timeout = 30  # a silent client must not keep one of the few threads

    def do_POST(self) -> None:
        try:
            body = self.read_body()
            if self.path == "/rerank":
                self.answer(HTTPStatus.OK, scores=self.server.reranker.score(*parse(body)))
            else:
                self.answer(HTTPStatus.NOT_FOUND, error="the only path is /rerank")
        except BadRequest as error:
            self.answer(HTTPStatus.BAD_REQUEST, error=str(error))

    def read_body(self) -> bytes:
        with suppress(ValueError):
            length = int(self.headers.get("Content-Length", ""))
            if 0 <= length <= MOST_BODY_BYTES:
                return self.rfile.read(length)
        raise BadRequest(f"Content-Length must be given, and at most {MOST_BODY_BYTES}")

    def answer(self, status: HTTPStatus, **fields: object) -> None:
        body = json.dumps(fields).encode() + b"\n"
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


class Server(HTTPServer):
    request_queue_size = 128

    def __init__(self, port: int, reranker: Reranker) -> None:
        super().__init__(("127.0.0.1", port), Handler)
        self.reranker = reranker
        self.pool = ThreadPoolExecutor(REQUEST_THREADS)

    def process_request(self, request: Connection, client_address: tuple[str, int]) -> None:
        self.pool.submit(self.serve_client, request, client_address)

    def serve_client(self, request: Connection, client_address: tuple[str, int]) -> None:
        try:
            self.finish_request(request, client_address)
        except Exception:
            self.handle_error(request, client_address)
        finally:
            self.shutdown_request(request)


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description="A reranking server on the CPU.")
    parser.add_argument("--engine", choices=["pytorch", "onnx"], default="pytorch")
    parser.add_argument("--model", default=HUB_NAME, help="a folder, or a name on the hub")
    parser.add_argument("--port", type=int, default=8000, help="0 takes any free port")
    parser.add_argument("--no-arena", action="store_true", help="turn off ONNX Runtime's, or MKL's")
    return parser.parse_args()


def main() -> None:
    options = arguments()
    load_engine = onnx_engine if options.engine == "onnx" else pytorch_engine
    reranker = Reranker(options.model, load_engine(options.model, arena=not options.no_arena))
    reranker.score("warm up", ["so that the first client does not wait for the weights"])
    with Server(options.port, reranker) as server, suppress(KeyboardInterrupt):
        print(f"listening on http://127.0.0.1:{server.server_port}", flush=True)
        server.serve_forever()


if __name__ == "__main__":
    main()
