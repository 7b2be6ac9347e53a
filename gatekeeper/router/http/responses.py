"""The responses that the router makes itself."""

import json
from http import HTTPStatus

RETRY_AFTER_SECONDS = 10


def respond(status: int, body: str, kind: str = "application/json", extra: str = "") -> bytes:
    content = body.encode()
    head = (
        f"HTTP/1.1 {status} {HTTPStatus(status).phrase}\r\n"
        f"content-type: {kind}\r\ncontent-length: {len(content)}\r\n{extra}\r\n"
    )
    return head.encode() + content


def error(status: int, code: str, message: str, retry_after: int = RETRY_AFTER_SECONDS) -> bytes:
    """Builds an error in OpenAI's shape, so that clients show it and retry a 503."""
    kind = "server_error" if status >= 500 else "invalid_request_error"
    body = {"error": {"message": message, "type": kind, "param": None, "code": code}}
    extra = f"retry-after: {retry_after}\r\n" if status == 503 else ""
    return respond(status, json.dumps(body), extra=extra)


def closing(response: bytes) -> bytes:
    """Adds the header that keeps a client from using the connection again."""
    return response.replace(b"\r\n", b"\r\nconnection: close\r\n", 1)


def lane_closed(retry_after: int) -> bytes:
    message = "The lane is closed for maintenance. Try again shortly."
    return error(503, "lane_closed", message, retry_after)


STOPPING = error(503, "router_stopping", "The router is stopping. Try again shortly.")
UNREACHABLE = error(503, "engine_unreachable", "The engine is not answering. Try again shortly.")
QUEUE_FULL = error(503, "too_many_held", "Too many requests are waiting. Try again shortly.")
ENGINE_FAILED = error(502, "engine_failed", "The engine dropped the request without an answer.")
MALFORMED = error(400, "malformed_request", "The request is not valid HTTP.")
TIMED_OUT = error(408, "request_timeout", "The rest of the request did not arrive in time.")
HEAD_TOO_LARGE = error(431, "headers_too_large", "The request's headers are over 64 KiB.")
NOT_FOUND = error(404, "not_found", "The router has no such path.")
