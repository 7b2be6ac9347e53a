"""An engine that costs almost nothing, for benchmarks/router.py. Each reply is a sound tool call.

python -m benchmarks.router_stub PORT
"""

import asyncio
import json
import sys

import uvloop
from httptools import HttpRequestParser

CHUNKS, GAP_SECONDS = 100, 0.012
ENVELOPE = {"id": "chatcmpl-8acb024e502652e2", "created": 1798171109, "model": "stub"}
FUNCTION = {"name": "bash", "arguments": '{"command": "grep -rn TODO src | head"}'}
CALL = {"index": 0, "id": "call_0", "type": "function", "function": FUNCTION}


def document(kind, key, message, finish):
    choice = {"index": 0, key: message, "logprobs": None, "finish_reason": finish}
    return json.dumps({**ENVELOPE, "object": kind, "choices": [choice]}).encode()


def event(delta, finish=None, after=b""):
    data = b"data: %b\n\n%b" % (document("chat.completion.chunk", "delta", delta, finish), after)
    return b"%x\r\n%b\r\n" % (len(data), data)


BODY = document("chat.completion", "message", {"content": "", "tool_calls": [CALL]}, "tool_calls")
HEAD = b"HTTP/1.1 200 OK\r\nserver: stub\r\ncontent-type: %b\r\n%b\r\n\r\n"
WHOLE = HEAD % (b"application/json", b"content-length: %d" % len(BODY)) + BODY
STREAM = [
    HEAD % (b"text/event-stream", b"transfer-encoding: chunked"),
    *(event({"content": f" word{number}"}) for number in range(CHUNKS - 1)),
    event({"tool_calls": [CALL]}, "tool_calls", b"data: [DONE]\n\n") + b"0\r\n\r\n",
]


class Stub(asyncio.Protocol):
    def connection_made(self, transport):
        self.transport, self.body = transport, b""
        self.parser = HttpRequestParser(self)
        self.later = asyncio.get_running_loop().call_later

    def data_received(self, data):
        self.parser.feed_data(data)

    def on_body(self, body):
        self.body += body

    def on_message_complete(self):
        body, self.body = self.body, b""
        if b'"stream":true' in body:
            self.stream(0)
        elif b'"user":"close"' in body:  # wrk closes a connection only if the reply says so
            self.transport.write(WHOLE.replace(b"\r\n", b"\r\nconnection: close\r\n", 1))
            self.transport.close()
        else:
            self.transport.write(WHOLE)

    def stream(self, position):
        if not self.transport.is_closing():
            self.transport.write(STREAM[position])
            if position < CHUNKS:
                self.later(GAP_SECONDS, self.stream, position + 1)


async def serve(port):
    server = await asyncio.get_running_loop().create_server(Stub, "127.0.0.1", port, backlog=1024)
    await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(serve(int(sys.argv[1])))
