"""Checks the `nats` or `kafka` of a SagaConnection."""

import re

from saga_operator.api.brokers import Attribute, Broker, Kafka, Nats, Subscription
from saga_operator.expressions.paths import PathError, compile_path
from saga_operator.expressions.scope import Scope

_SCHEMES = {"nats": ("nats", "tls"), "kafka": ("kafka",)}
_PARTS = ("data", "headers", "key", "topic")


def check_broker(broker: Nats | Kafka, scope: Scope) -> None:
    for index, (server, (_, port)) in enumerate(zip(broker.servers, broker.hosts, strict=True)):
        if server.rpartition("://")[0] not in ("", *_SCHEMES[broker.kind]) or not 0 < port < 65536:
            scope.at("servers", index).refuse(f"must be host:port, or {broker.kind}://host:port")
    if (tls := broker.tls) and tls.ca is not None and tls.ca_secret:
        scope.at("tls").refuse("give ca or ca_secret, not both")
    if tls and bool(tls.cert_secret) != bool(tls.key_secret):
        scope.at("tls").refuse("give cert_secret and key_secret together")
    if broker.auth and (broker.auth.username is None) != (broker.auth.password is None):
        scope.at("auth").refuse("username and password go together")
    for index, subscription in enumerate(broker.subscribe):
        _check_subscription(broker, subscription, broker.subscribe[:index], scope.at("subscribe", index))


def _check_subscription(broker: Broker, own: Subscription, earlier: list[Subscription], scope: Scope) -> None:
    if broker.kind == "kafka" and set(own.topic) & set("*>"):
        scope.at("topic").refuse("must be one topic; only NATS has * and >")
    elif ">" in own.topic[:-1]:
        scope.at("topic").refuse("may have > only at its end")
    if any(other.topic == own.topic for other in earlier):
        scope.at("topic").refuse("is subscribed to already")
    # A Kafka group has a position for each topic.
    if broker.kind == "nats" and own.consumer and any(other.consumer == own.consumer for other in earlier):
        scope.at("consumer").refuse("is another subscription's")
    for other in broker.subscribe:
        if own.dead_letter and _holds(other.topic, own.dead_letter):
            scope.at("dead_letter").refuse(f"would be read again by the subscription to {other.topic}")
    for name in ("type", "id", "subject"):
        if attribute := getattr(own, name):
            _check_attribute(attribute, scope.at(name))
        if attribute and not own.type:
            scope.at(name).refuse("goes with type: a CloudEvent has its own")
    if own.id and own.id.value:
        scope.at("id", "value").refuse("would make every message a copy of the first")


def _check_attribute(attribute: Attribute, scope: Scope) -> None:
    if (attribute.from_ is None) == (attribute.value is None):
        scope.refuse("give from or value")
    elif attribute.from_:
        try:
            path = compile_path(attribute.from_)
        except PathError as error:
            return scope.at("from").refuse(str(error))
        if path.many or not path.keys or path.keys[0] not in _PARTS:
            scope.at("from").refuse(f"must name one value under {', '.join(f'$.{part}' for part in _PARTS)}")


def _holds(pattern: str, topic: str) -> bool:
    parts = [{"*": "[^.]+", ">": ".+"}.get(part, part) for part in pattern.split(".")]
    return bool(re.fullmatch(r"\.".join(parts), topic))
