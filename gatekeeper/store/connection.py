"""How SQLite and PostgreSQL are each connected to."""

import json
from importlib.util import find_spec
from typing import Any

from sqlalchemy import Engine, create_engine, event, make_url
from sqlalchemy.exc import ArgumentError

from gates.common.errors import InputError

# Both ends give up on a silent peer in about 20 s, so a machine that died holds no lane for long.
_POSTGRES = {
    "connect_timeout": "10",
    "keepalives_idle": "10",
    "keepalives_interval": "3",
    "keepalives_count": "3",
    "tcp_user_timeout": "20000",
    "application_name": "lane-gatekeeper",
    "options": "-c tcp_keepalives_idle=10 -c tcp_keepalives_interval=3 -c tcp_keepalives_count=3",
}
_EXAMPLES = "Write it like postgresql://user:password@host/name or sqlite:////path/runs.db"


def connect(address: str) -> Engine:
    if address.count("@") > 1 and not address.startswith("sqlite"):
        # Part of the password would be taken for the host, and be looked up and shown.
        raise InputError("database: this URL has two @ signs. In a password, write @ as %40.")
    try:
        url = make_url(address)
    except (ArgumentError, ValueError):  # their messages may quote the password
        raise InputError(f"database: this is not a database's URL. {_EXAMPLES}.") from None
    if url.get_backend_name() in ("postgres", "postgresql"):
        if not find_spec("psycopg"):
            raise InputError("database: PostgreSQL needs its client: pip install '.[postgres]'")
        url = url.set(drivername="postgresql+psycopg", query=_POSTGRES | dict(url.query))
    elif url.drivername != "sqlite" or url.host or url.database in (None, "", ":memory:"):
        raise InputError(f"database: only PostgreSQL and an SQLite file can be used. {_EXAMPLES}.")
    engine = create_engine(url, pool_pre_ping=True, hide_parameters=True, json_serializer=_json)
    if engine.name == "sqlite":
        event.listen(engine, "connect", _tune_sqlite)
    return engine


def shown(engine: Engine) -> str:
    return engine.url.set(drivername=engine.name, query={}).render_as_string()


def _json(document: Any) -> str:
    """Serializes without NaN and Infinity, which a reply may hold and PostgreSQL refuses."""
    try:
        return json.dumps(document, allow_nan=False)
    except ValueError:
        return json.dumps(json.loads(json.dumps(document), parse_constant=lambda _: None))


def _tune_sqlite(connection: Any, _: Any) -> None:
    connection.execute("PRAGMA journal_mode = WAL")  # readers never wait for the writer
    connection.execute("PRAGMA synchronous = FULL")
