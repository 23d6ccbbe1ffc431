"""A NATS server and a Kafka cluster behind one face, and what the tests send to them and read from them.

Kafka is librdkafka's mock cluster, unless SAGA_TEST_KAFKA lists each HOST:PORT of a real one that needs no sign-in.
What is sent and read here goes through librdkafka, and so not through the operator's own client.
"""

import asyncio
import ctypes
import json
import os
import socket
import subprocess
import threading
from contextlib import closing, suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import confluent_kafka as rd
import nats
from confluent_kafka.admin import AdminClient, NewTopic

from tests.support.lab import eventually, unique
from tests.support.programs import free_port, program

REAL_KAFKA = os.environ.get("SAGA_TEST_KAFKA")


class Sent(NamedTuple):
    body: bytes
    headers: dict
    key: str | None = None
    partition: int = 0

    @property
    def data(self):
        return json.loads(self.body)


class _Bus:
    def event(self, type, data=None, key=None, **attributes):
        """A binary CloudEvent."""
        named = {"specversion": "1.0", "id": unique("id"), "source": "test", "type": type} | attributes
        headers = {f"{self.prefix}{name}": value for name, value in named.items()}
        return Sent(json.dumps(data or {}).encode(), headers | {"content-type": "application/json"}, key)

    def attribute(self, sent, name):
        return sent.headers[f"{self.prefix}{name}"]

    def restart(self):
        self.stop()
        self.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()


class Nats(_Bus):
    kind, prefix = "nats", "ce-"

    def __init__(self, folder, config="", host="127.0.0.1", **login):
        self.host, self.port, self._login = host, free_port(host), login
        self.servers = [f"{host}:{self.port}"]
        self._file = folder / f"{unique('nats')}.conf"
        self._file.write_text(f'listen: "{self.servers[0]}"\njetstream {{store_dir: "{self._file}.data"}}\n{config}')
        self._loop, self._client, self._connecting = asyncio.new_event_loop(), None, asyncio.Lock()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        self.start()

    def start(self):
        log = self._file.with_suffix(".log")
        with log.open("w") as output:
            self.process = subprocess.Popen([program("nats-server"), "-c", self._file], stdout=output, stderr=output)
        eventually(lambda: "Server is ready" in log.read_text(), log.read_text)

    def stop(self):
        self.process.kill()
        self.process.wait()

    def close(self):
        if self._client:
            asyncio.run_coroutine_threadsafe(self._client.close(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self.stop()

    def do(self, work, timeout=60):
        """The result of `work(jetstream)`."""

        async def quiet(_):
            pass

        async def connected():
            once = {"allow_reconnect": False, "max_reconnect_attempts": 1, "reconnect_time_wait": 0, "error_cb": quiet}
            async with self._connecting:
                if not (self._client and self._client.is_connected):
                    self._client = await nats.connect(self.servers[0], **once, **self._login)
            return await work(self._client.jetstream(timeout=timeout))

        return asyncio.run_coroutine_threadsafe(connected(), self._loop).result()

    def topic(self, name=None, **config):
        name = name or unique("topic")
        self.do(lambda js: js.add_stream(**{"name": name.replace(".", "_"), "subjects": [name]} | config))
        return name

    def remove(self, topic):
        self.do(lambda js: js.delete_stream(topic))

    def send(self, topic, *messages):
        """All of them again, for as long as the server is away."""

        async def send(js):
            # One connection keeps their order, so one confirmation does for many.
            for count, one in enumerate(messages, 1):
                publish = js.publish if count % 500 == 0 or count == len(messages) else self._client.publish
                await publish(topic, one.body, headers=one.headers or None)

        def sent():
            with suppress(OSError, nats.errors.Error):
                return self.do(send, timeout=5) or True

        eventually(sent, f"NATS to take messages for {topic}")

    def all(self, topic):
        async def read(js):
            stream = await js.find_stream_name_by_subject(topic)
            state = (await js.stream_info(stream)).state
            found = [await js.get_msg(stream, at) for at in range(max(1, state.first_seq), state.last_seq + 1)]
            return [Sent(one.data or b"", one.headers or {}) for one in found if one.subject == topic]

        return self.do(read)

    def follow(self, topic, stop):
        """Batches of its messages until `stop` is set, each message at least once."""
        place = 1

        async def fetch(js):
            nonlocal place
            stream, found = await js.find_stream_name_by_subject(topic), []
            with suppress(nats.js.errors.NotFoundError):
                while len(found) < 100:
                    found.append(await js.get_msg(stream, place + len(found)))
            place += len(found)
            return [Sent(one.data, one.headers) for one in found]

        while not stop.wait(0.05):
            with suppress(OSError, nats.errors.Error):
                yield self.do(fetch, timeout=3)


class Kafka(_Bus):
    kind, prefix = "kafka", "ce_"
    _NODES = (1, 2)

    def __init__(self):
        self._owner = None if REAL_KAFKA else self._mock()
        self.servers = (REAL_KAFKA or self.call("cluster_bootstraps", returns=ctypes.c_char_p).decode()).split(",")
        self._config = {"bootstrap.servers": ",".join(self.servers), "log_level": 0, "reconnect.backoff.max.ms": 200}

    @cached_property
    def _producer(self):
        # Java's partitioner, which the operator's must agree with.
        return rd.Producer(self._config | {"partitioner": "murmur2_random", "enable.idempotence": True})

    def hang_up(self):
        """Before the mock is told to name hosts that only the operator's guard can find."""
        if producer := vars(self).pop("_producer", None):
            producer.close()

    def _mock(self):
        """Its controls are not in the Python package, but are in the library that comes with it."""
        package = Path(rd.__file__).parent
        (file,) = [*package.with_suffix(".libs").glob("librdkafka*"), *package.glob(".dylibs/librdkafka*")]
        library = self._library = ctypes.CDLL(str(file))
        for name in ("conf_new", "new", "mock_cluster_new"):
            getattr(library, f"rd_kafka_{name}").restype = ctypes.c_void_p
        config, said = ctypes.c_void_p(library.rd_kafka_conf_new()), ctypes.create_string_buffer(512)
        library.rd_kafka_conf_set(config, b"log_level", b"0", said, ctypes.c_size_t(512))
        owner = ctypes.c_void_p(library.rd_kafka_new(0, config, said, ctypes.c_size_t(512)))
        self._cluster = ctypes.c_void_p(library.rd_kafka_mock_cluster_new(owner, len(self._NODES)))
        return owner

    def call(self, name, *arguments, returns=ctypes.c_int):
        function = getattr(self._library, f"rd_kafka_mock_{name}")
        function.restype = returns
        return function(self._cluster, *(one.encode() if isinstance(one, str) else one for one in arguments))

    def refuse_next_publish(self, code):
        self.call("push_request_errors_array", 0, ctypes.c_size_t(1), (ctypes.c_int * 1)(code))

    def stop(self):
        """A real cluster is left running."""
        for node in self._NODES if self._owner else ():
            self.call("broker_set_down", node)

    def start(self):
        for node in self._NODES if self._owner else ():
            self.call("broker_set_up", node)

    def close(self):
        self.hang_up()
        if self._owner:
            self.call("cluster_destroy")
            self._library.rd_kafka_destroy(self._owner)

    def topic(self, name=None, partitions=3):
        name = name or unique("topic")
        if self._owner:
            self.call("topic_create", name, partitions, len(self._NODES))
        else:
            (admin := AdminClient(self._config)).create_topics([NewTopic(name, partitions)])[name].result()
            eventually(lambda: name in admin.list_topics().topics)
        return name

    def remove(self, topic):
        if self._owner:
            self.call("topic_delete", topic)
        else:
            (admin := AdminClient(self._config)).delete_topics([topic])[topic].result()
            eventually(lambda: topic not in admin.list_topics().topics)

    def send(self, topic, *messages):
        """Those without a key go to the first partition."""
        errors = []
        for one in messages:
            place = {"key": one.key} if one.key else {"partition": 0}
            self._producer.produce(
                topic, one.body, headers=one.headers, on_delivery=lambda e, _: errors.append(e), **place
            )
        eventually(lambda: self._producer.flush(1) == 0 or len(errors) == len(messages), "Kafka to take messages")
        assert not any(errors), errors

    def reading(self, topic):
        options = {"group.id": unique("tests"), "enable.partition.eof": True, "fetch.wait.max.ms": 20}
        consumer = rd.Consumer(self._config | options | {"enable.auto.commit": False, "check.crcs": True})
        partitions = consumer.list_topics(topic, 60).topics[topic].partitions
        consumer.assign([rd.TopicPartition(topic, one, rd.OFFSET_BEGINNING) for one in partitions])
        return consumer

    def all(self, topic):
        consumer, found = self.reading(topic), []
        unread = len(consumer.assignment())
        while unread:
            one = consumer.poll(60)
            if one.error():
                unread -= one.error().code() == rd.KafkaError._PARTITION_EOF
            else:
                found.append(as_sent(one))
        consumer.close()
        return found

    def follow(self, topic, stop):
        with closing(self.reading(topic)) as consumer:
            while not stop.is_set():
                yield [as_sent(one) for one in consumer.consume(100, 0.05) if not one.error()]


def as_sent(record):
    headers = {name: value.decode() for name, value in record.headers() or ()}
    return Sent(record.value() or b"", headers, record.key() and record.key().decode(), record.partition())


class Relay:
    """Passes bytes on to a broker of the test's, and can hold back the broker's."""

    def __init__(self, server):
        host, port = server.split(":")
        self._listener, self.open = socket.create_server(("127.0.0.1", 0)), threading.Event()
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self.open.set()
        threading.Thread(target=self._accept, args=(host, int(port)), daemon=True).start()

    def _accept(self, host, port):
        with suppress(OSError):
            while near := self._listener.accept()[0]:
                far = socket.create_connection((host, port))
                for way in ((near, far, False), (far, near, True)):
                    threading.Thread(target=self._pass, args=way, daemon=True).start()

    def _pass(self, source, sink, held):
        with suppress(OSError), source:
            while data := source.recv(65536):
                held and self.open.wait()
                sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)

    def close(self):
        self.open.set()
        self._listener.close()
