"""Reads a whole HTTP message, for the few that the router looks into."""

from httptools import HttpParserError, HttpParserUpgrade, HttpRequestParser, HttpResponseParser


class Message:
    parser: HttpRequestParser | HttpResponseParser

    def __init__(self) -> None:
        self.headers: dict[bytes, bytes] = {}
        self.body = bytearray()
        self.complete = False

    def feed(self, data: bytes | bytearray) -> None:
        try:
            self.parser.feed_data(data)
        except (HttpParserError, HttpParserUpgrade):
            raise ValueError("it is not valid HTTP") from None

    @property
    def compressed(self) -> bool:
        return self.headers.get(b"content-encoding", b"identity").lower() != b"identity"

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers[name.lower()] = value

    def on_body(self, body: bytes) -> None:
        self.body += body


class Request(Message):
    parser: HttpRequestParser

    def __init__(self, data: bytes = b"") -> None:
        super().__init__()
        self.url = b""
        self.parser = HttpRequestParser(self)
        self.feed(data)

    def on_url(self, url: bytes) -> None:
        self.url += url

    def on_message_complete(self) -> None:
        self.complete = True


class Response(Message):
    parser: HttpResponseParser

    def __init__(self, data: bytes | bytearray = b"") -> None:
        super().__init__()
        self.status = 0  # until the head has ended; a 100 Continue is passed over
        self.parser = HttpResponseParser(self)
        self.feed(data)

    def on_headers_complete(self) -> None:
        if (status := self.parser.get_status_code()) >= 200:
            self.status = status

    def on_message_complete(self) -> None:
        self.complete = bool(self.status)
