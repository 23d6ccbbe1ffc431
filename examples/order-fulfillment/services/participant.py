"""What every service of a saga does: take each command once, remember undos, and answer through an outbox.

Commands come over HTTP. With NATS_URL they come through NATS too, and that is where the answers go.
"""

import asyncio
import json
import logging
import os
import sqlite3
from contextlib import suppress
from pathlib import Path

import aiohttp
import nats
from aiohttp import web
from cloudevents.core.bindings.http import HTTPMessage, from_http_event, to_binary_event
from cloudevents.core.v1.event import CloudEvent

log = logging.getLogger(__name__)

SCHEMA = """
CREATE TABLE IF NOT EXISTS handled (command TEXT PRIMARY KEY);
CREATE TABLE IF NOT EXISTS undone (command TEXT PRIMARY KEY);
CREATE TABLE IF NOT EXISTS outbox (command TEXT PRIMARY KEY, type TEXT NOT NULL, data TEXT NOT NULL);
"""


class RefusedError(Exception):
    """The business says no. Raise it before changing anything."""

    def __init__(self, code, message):
        self.data = {"code": code, "message": message}


class Participant:
    def __init__(self, name, schema):
        self.name = name
        self.db = sqlite3.connect(Path(os.environ["DATA_DIR"], f"{name}.db"))
        self.db.executescript(SCHEMA + schema)
        self.app = web.Application()
        self._news = asyncio.Event()
        self._by_type = {}

    def command(self, path, command_type, success, failure):
        """Serve `act(command_id, data)`, which returns the success event's data or raises RefusedError."""

        def register(act):
            def answer(headers, command, data):
                if self.db.execute("SELECT 1 FROM undone WHERE command = ?", [command]).fetchone():
                    raise web.HTTPGone(text="this command has been undone")
                try:
                    return success, act(command, data)
                except RefusedError as refusal:
                    return failure, refusal.data

            self._serve(path, command_type, answer)

        return register

    def undo(self, path, command_type, success):
        """Serve `act(forward_command_id)`, which must do nothing if that command did nothing."""

        def register(act):
            def answer(headers, command, data):
                forward = headers["Saga-Forward-Command-Id"]
                self.db.execute("INSERT OR IGNORE INTO undone VALUES (?)", [forward])
                act(forward)
                return success, {}

            self._serve(path, command_type, answer)

        return register

    def show(self, **queries):
        """Serve `GET /`: for each name, the two columns of its query as an object."""

        async def handle(request):
            return web.json_response({name: dict(self.db.execute(query)) for name, query in queries.items()})

        self.app.router.add_get("/", handle)

    def _serve(self, path, command_type, answer):
        async def handle(request):
            self._take(answer, request.headers, await request.read())
            return web.Response(status=202)

        self.app.router.add_post(path, handle)
        self._by_type[command_type] = answer

    def _take(self, answer, headers, body):
        data, command = from_http_event(HTTPMessage(dict(headers), body)).get_data(), headers["Idempotency-Key"]
        # One transaction holds the key, the change and the answer, so a crash leaves all of them or none.
        with self.db:
            if self.db.execute("INSERT OR IGNORE INTO handled VALUES (?)", [command]).rowcount:
                event_type, reply = answer(headers, command, data)
                self.db.execute("INSERT INTO outbox VALUES (?, ?, ?)", [command, event_type, json.dumps(reply)])
        self._news.set()

    async def _take_message(self, message):
        # A command that comes after its undo gets no answer: nobody waits for one.
        with suppress(web.HTTPGone):
            self._take(self._by_type[message.headers["ce-type"]], message.headers, message.data)
        await message.ack()

    async def _join_nats(self, url):
        """Gives the function that sends an answer."""
        stream = (await nats.connect(url, max_reconnect_attempts=-1)).jetstream()
        for name in ("commands", "events"):
            await stream.add_stream(name=name, subjects=[f"{name}.>"], max_age=86400)
        await stream.subscribe(f"commands.{self.name}", durable=self.name, cb=self._take_message, manual_ack=True)
        return lambda message: stream.publish(f"events.{self.name}", message.body, headers=message.headers)

    async def _post(self, message):
        # Read each time, because the kubelet rotates it.
        token = Path(os.environ["TOKEN_FILE"]).read_text().strip()
        headers = message.headers | {"Authorization": f"Bearer {token}"}
        async with self._session.post(os.environ["EVENTS_URL"], headers=headers, data=message.body) as response:
            if not response.ok:
                raise aiohttp.ClientError(f"{response.status} {await response.text()}")

    async def _publish(self, send, command, event_type, data):
        # The command ID is the event's id as well, so an answer that is sent twice counts once.
        attributes = {"id": command, "source": self.name, "type": event_type, "subject": command}
        await send(to_binary_event(CloudEvent(attributes | {"datacontenttype": "application/json"}, json.loads(data))))
        with self.db:
            self.db.execute("DELETE FROM outbox WHERE command = ?", [command])

    async def _empty_outbox(self, send):
        while True:
            self._news.clear()
            for row in self.db.execute("SELECT * FROM outbox ORDER BY rowid").fetchall():
                try:
                    await self._publish(send, *row)
                except (aiohttp.ClientError, nats.errors.Error, OSError) as error:
                    log.warning("%s is not delivered yet: %r", row[1], error)
                    self._news.set()
                    await asyncio.sleep(1)
            await self._news.wait()

    async def _run(self):
        send = await self._join_nats(url) if (url := os.environ.get("NATS_URL")) else self._post
        runner = web.AppRunner(self.app, access_log=None)
        await runner.setup()
        await web.TCPSite(runner, os.environ.get("HOST", "0.0.0.0"), int(os.environ["PORT"])).start()
        log.info("listening on port %d", runner.addresses[0][1])
        async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=40, connect=3)) as self._session:
            await self._empty_outbox(send)

    def run(self):
        logging.basicConfig(level=logging.INFO)
        asyncio.run(self._run())
