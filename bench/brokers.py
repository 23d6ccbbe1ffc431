"""Messages that nobody uses, and a saga over NATS beside the same over HTTP and the gateway."""

import asyncio
import json
import re
from contextlib import asynccontextmanager

import aiohttp
import nats
from aiohttp import web

from bench.stage import each, timed
from saga_operator.api import names
from saga_operator.kube.api import CONNECTIONS
from tests.support.brokers import Kafka, Nats
from tests.support.gateway import Gateway, sender
from tests.support.lab import HOST, unique

UNUSED, ORDERS = 50_000, 200


async def connect(stage, bus, topic):
    name, spec = unique("bus"), {"servers": bus.servers, "subscribe": [{"topic": topic, "start": "earliest"}]}
    await stage.create(CONNECTIONS, name, spec={bus.kind: spec})
    while (await stage.client.get(CONNECTIONS, stage.namespace, name))["status"].get("lag") != 0:
        await asyncio.sleep(0.1)
    return name


def allow(stage, *buses):
    operator = stage.lab.operator
    operator.kill()
    operator.flags += [f"--allow-broker={server}" for bus in buses for server in bus.servers]
    operator.start()


async def writes(stage):
    """To events and to connections' statuses."""
    metrics = (await stage.client.raw("GET", "/metrics")).decode()
    counted = r'^apiserver_request_total{.*resource="saga(?:events|connections)".*verb="(?:POST|PUT|PATCH)".*} (\S+)$'
    return sum(map(float, re.findall(counted, metrics, re.MULTILINE)))


async def unused(stage, report):
    """They are sent as fast as one sender can, which is in the time. The last is of use, and its run ends the time."""
    with Nats(stage.lab.folder) as jetstream, Kafka() as kafka:
        allow(stage, jetstream, kafka)
        step = {"id": "a", "kind": "reason", "succeeded": {"cel": "true"}}
        saga = await stage.saga([step], trigger={"event": "Last", "key": "$.data.key"})
        for bus in (jetstream, kafka):
            await connect(stage, bus, topic := bus.topic())
            messages = [bus.event("Other", {"n": n}, key=str(n)) for n in range(UNUSED)]
            await stage.quiet()
            before, cpu = await writes(stage), stage.cpu()

            async def send(bus=bus, topic=topic, messages=messages):
                # The mock keeps only a partition's last 5 MB, so each part is read before the next is sent.
                for part in range(0, UNUSED, 10_000):
                    last = [bus.event("Last", {"key": f"{topic}-{part}-{n}"}, key=key) for n, key in enumerate("abd")]
                    await asyncio.to_thread(bus.send, topic, *messages[part : part + 10_000], *last)
                    await asyncio.gather(*(completed(names.triggered_run_name(saga, one.data["key"])) for one in last))

            async with stage.completions() as completed:
                seconds = await timed(send())
            report.figure(f"{bus.kind}: unused messages a second, with their sending", UNUSED / seconds)
            report.figure(f"{bus.kind}: unused messages for each second of operator CPU", UNUSED / (stage.cpu() - cpu))
            # Each of those that are used is created, and gets a status.
            report.figure(f"{bus.kind}: API writes for them", await writes(stage) - before - 2 * 3 * UNUSED // 10_000)


def event(type, id, **more):
    return {"ce-specversion": "1.0", "ce-source": "bench", "ce-type": type, "ce-id": id, **more}


@asynccontextmanager
async def over_http(stage):
    """Each gives its step's call, and how an event is sent. Its service answers every command at once."""
    with Gateway(stage.lab.folder) as gateway:
        url = f"http://127.0.0.1:{gateway.port}/namespaces/{stage.namespace}/events"
        signed = {"Authorization": f"Bearer {sender(stage.lab, 'create')}", "Content-Type": "application/json"}
        async with (
            aiohttp.ClientSession(headers=signed, raise_for_status=True) as session,
            asyncio.TaskGroup() as tasks,
        ):

            async def send(headers, body=b"{}"):
                (await session.post(url, headers=headers, data=body)).release()

            async def serve(request):
                await request.read()
                tasks.create_task(send(event("Done", id := request.headers["ce-id"], **{"ce-subject": id})))
                return web.Response(status=202)

            runner = web.ServerRunner(web.Server(serve, access_log=None))
            await runner.setup()
            await web.TCPSite(runner, HOST, 0).start()
            stage.lab.expose("answering", runner.addresses[0][1])
            yield {"http": {"service": "answering"}}, send
            await runner.cleanup()


@asynccontextmanager
async def over_nats(stage):
    with Nats(stage.lab.folder) as bus:
        allow(stage, bus)
        commands, events = bus.topic(), bus.topic()
        async with await nats.connect(bus.servers[0]) as client, asyncio.TaskGroup() as tasks:
            stream = client.jetstream()

            async def send(headers, body=b"{}"):
                await stream.publish(events, body, headers=headers)

            async def serve(message):
                tasks.create_task(send(event("Done", id := message.headers["ce-id"], **{"ce-subject": id})))

            await stream.subscribe(commands, cb=serve)
            yield {"publish": {"connection": await connect(stage, bus, events), "topic": commands}}, send


async def sagas(stage, report):
    async def contender(call, send):
        placed, asked = unique("Placed"), call | {"reply": {"success": "Done"}}
        steps = [{"id": f"s{index}", **asked, "compensation": asked} for index in range(3)]
        saga = await stage.saga(steps, trigger={"event": placed, "key": "$.data.order"})

        async def rate():
            orders = [unique(f"order{index}") for index in range(ORDERS)]
            async with stage.completions() as completed:
                placing = each(lambda order: send(event(placed, order), json.dumps({"order": order}).encode()), orders)
                ends = (completed(names.triggered_run_name(saga, order)) for order in orders)
                return ORDERS / await timed(asyncio.gather(placing, *ends))

        return rate

    async with over_nats(stage) as by_nats, over_http(stage) as by_http:
        contenders = {"NATS": await contender(*by_nats), "HTTP and the gateway": await contender(*by_http)}
        await report.compare(f"{ORDERS} triggered sagas of 3 commands with replies, a second:", contenders, stage.quiet)
