"""Signing in, and the guards. The provider here can be made to lie; tests/cluster/test_ui_team.py has a real one."""

import asyncio
import hashlib
import secrets
import time
from base64 import urlsafe_b64encode
from contextlib import AsyncExitStack
from dataclasses import replace
from functools import wraps
from types import SimpleNamespace

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from joserfc import jwt
from joserfc.jwk import ECKey, KeySet
from yarl import URL

from saga_operator.ui import cookies, guards, team
from saga_operator.ui.errors import ForbiddenError
from saga_operator.ui.local import KeySignIn
from saga_operator.ui.oidc import Naming, Registration
from saga_operator.ui.rights import Person
from saga_operator.ui.server import application
from saga_operator.ui.viewer import viewer_of

ORIGIN = URL("https://saga.example")
KEY, OTHER_KEY = (ECKey.generate_key("P-256", {"kid": "1"}) for _ in range(2))
ADA = {"sub": "7", "email": "ada@example.com", "email_verified": True, "groups": ["ops"]}
LINK = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Mode": "navigate", "Sec-Fetch-Dest": "document"}
OWN = {"Origin": str(ORIGIN), "Sec-Fetch-Site": "same-origin"}


class Browser:
    """It keeps every cookie for ever, and follows no redirect."""

    def __init__(self, session, server):
        self.session, self.server, self.cookies = session, server, {}

    async def ask(self, where, headers=None, method="GET", **options):
        cookie = "; ".join(f"{name}={value}" for name, value in self.cookies.items())
        headers = {"Host": ORIGIN.host, "Cookie": cookie} | (headers or {})
        url = URL(f"http://127.0.0.1:{self.server.port}{where}", encoded=True)
        answer = await self.session.request(method, url, headers=headers, allow_redirects=False, **options)
        self.cookies |= {name: cookie.value for name, cookie in answer.cookies.items()}
        self.cookies = {name: value for name, value in self.cookies.items() if value}
        answer.said = await answer.text()
        return answer

    async def who(self):
        answer = await self.ask("/who")
        return answer.said if answer.status == 200 else answer.status


class World(AsyncExitStack):
    async def __aenter__(self):
        self.claims, self.key, self.codes, self.posts = dict(ADA), KEY, {}, 0
        app = web.Application()
        app.router.add_get("/.well-known/openid-configuration", self._metadata)
        app.router.add_get("/keys", self._keys)
        app.router.add_post("/token", self._token)
        self.provider = await self.enter_async_context(TestServer(app))
        self.issuer = str(self.provider.make_url(""))
        self.session = await self.enter_async_context(aiohttp.ClientSession(cookie_jar=aiohttp.DummyCookieJar()))
        return self

    async def _metadata(self, _request):
        ends = {"authorization_endpoint": "authorize", "token_endpoint": "token", "jwks_uri": "keys"}
        said = {name: f"{self.issuer}/{end}" for name, end in ends.items()}
        return web.json_response(said | {"issuer": self.issuer, "id_token_signing_alg_values_supported": ["ES256"]})

    async def _keys(self, _request):
        return web.json_response(KeySet([KEY]).as_dict(private=False))

    async def _token(self, request):
        form = await request.post()
        asked = self.codes.pop(form["code"], None)
        challenge = urlsafe_b64encode(hashlib.sha256(form["code_verifier"].encode()).digest()).decode().rstrip("=")
        if not asked or (asked["code_challenge_method"], asked["code_challenge"]) != ("S256", challenge):
            return web.json_response({"error": "invalid_grant"}, status=400)
        now = int(time.time())
        claims = {"iss": self.issuer, "aud": "saga", "iat": now, "exp": now + 600, "nonce": asked["nonce"]}
        token = jwt.encode({"alg": "ES256", "kid": "1"}, claims | self.claims, self.key)
        return web.json_response({"access_token": "a", "token_type": "Bearer", "id_token": token})

    async def _who(self, request):
        self.posts += request.method == "POST"
        person = viewer_of(request).person
        return web.Response(text=" ".join((person.name, *person.groups)))

    async def browser(self, sign_in=None, key="k" * 32, **naming):
        """On a new replica."""
        registration = Registration(Naming(self.issuer, **naming), "saga", "secret")
        shared = SimpleNamespace(client=None, cache=None, team=True)
        app = application(shared, sign_in or team.TeamSignIn(ORIGIN, registration, key, 3600))
        app.router.add_route("*", "/who", self._who)
        return Browser(self.session, await self.enter_async_context(TestServer(app)))

    async def way_back(self, browser, where="/who"):
        asked = URL((await browser.ask(where, LINK)).headers["Location"]).query
        assert asked["redirect_uri"] == "https://saga.example/auth/callback"
        self.codes[code := secrets.token_hex()] = asked
        return f"/auth/callback?code={code}&state={asked['state']}"

    async def signed_in(self):
        browser = await self.browser()
        await browser.ask(await self.way_back(browser), LINK)
        return browser


def in_world(test):
    @wraps(test)
    def run(world, **arguments):
        async def within():
            async with world:
                await test(world, **arguments)

        asyncio.run(within())

    return run


@pytest.fixture
def world():
    return World()


@in_world
async def test_a_sign_in_can_end_on_another_replica_and_returns_to_the_link(world):
    first, second = await world.browser(), await world.browser()
    back = await world.way_back(first, "/runs/shop/order-1?step=a%20b")
    second.cookies = first.cookies
    answer = await second.ask(back, LINK)
    assert (answer.status, answer.headers["Location"]) == (303, "/runs/shop/order-1?step=a%20b")
    first.cookies = second.cookies
    assert await first.who() == "oidc:ada@example.com oidc:ops"
    (name,) = first.cookies
    cookie = answer.cookies[name]
    assert name.startswith("__Host-") and cookie["secure"] and cookie["httponly"] and cookie["samesite"] == "Lax"


@in_world
async def test_tabs_sign_in_side_by_side_and_leave_few_cookies(world):
    browser = await world.browser()
    ways = [await world.way_back(browser, f"/who?tab={tab}") for tab in range(9)]
    assert len(browser.cookies) == 4
    assert [(await browser.ask(way, LINK)).headers["Location"] for way in ways[-2:]] == ["/who?tab=7", "/who?tab=8"]


@pytest.mark.parametrize(
    ("lie", "status"),
    [
        ({"nonce": "another"}, 401),
        ({"aud": "another"}, 401),
        ({"iss": "https://another.example"}, 401),
        ({"exp": 1}, 401),
        ({"email_verified": False}, 403),
        ({"groups": [secrets.token_hex(16) for _ in range(400)]}, 403),
        (None, 401),
    ],
)
@in_world
async def test_a_token_that_does_not_fit_signs_nobody_in(world, lie, status):
    world.claims, world.key = ADA | (lie or {}), KEY if lie else OTHER_KEY
    browser = await world.browser()
    assert (await browser.ask(await world.way_back(browser), LINK)).status == status
    assert await browser.who() == 401


@in_world
async def test_groups_that_need_two_cookies_all_arrive(world):
    world.claims["groups"] = groups = [secrets.token_hex(16) for _ in range(200)]
    browser = await world.signed_in()
    assert len(browser.cookies) == 2
    assert (await browser.who()).split()[1:] == [f"oidc:{group}" for group in groups]


@in_world
async def test_a_code_is_good_only_in_the_browser_that_asked_for_it(world):
    own, other = await world.browser(), await world.browser()
    back, others = await world.way_back(own), await world.way_back(other)
    assert (await other.ask(back, LINK)).status == 401
    assert (await other.ask(f"{back.partition('&')[0]}&{others.partition('&')[2]}", LINK)).status == 401
    assert await other.who() == 401


@in_world
async def test_a_provider_that_is_away_stops_only_new_sign_ins(world):
    known, new = await world.signed_in(), await world.browser()
    await world.provider.close()
    assert (await new.ask("/who", LINK)).status == 503
    assert await known.who() == "oidc:ada@example.com oidc:ops"


@in_world
async def test_a_session_ends_with_its_time(world, monkeypatch):
    browser = await world.signed_in()
    monkeypatch.setattr(cookies, "time", SimpleNamespace(time=lambda: time.time() + 3601))
    assert await browser.who() == 401
    assert (await browser.ask("/who", OWN, "POST", data={"a": "b"})).status == 401
    # A search form may not be redirected to the provider.
    refresh = (await browser.ask("/who", LINK | {"Sec-Fetch-Site": "same-origin"})).headers["Refresh"]
    assert refresh.startswith(f"0; url={world.issuer}/authorize?")


@in_world
async def test_signing_out_ends_a_copy_of_the_cookie_too(world):
    browser = await world.signed_in()
    copy = dict(browser.cookies)
    answer = await browser.ask("/auth/sign-out", OWN, "POST", data={"a": "b"})
    assert (answer.headers["Location"], browser.cookies) == ("/auth/signed-out", {})
    browser.cookies = copy
    assert await browser.who() == 401


@pytest.mark.parametrize("change", [{"key": "x" * 32}, {"username_prefix": "-"}, {"groups_prefix": ""}])
@in_world
async def test_a_new_key_or_prefix_ends_every_session(world, change):
    changed = await world.browser(**change)
    changed.cookies = (await world.signed_in()).cookies
    assert await changed.who() == 401


@in_world
async def test_nothing_else_passes_for_a_session(world):
    browser = await world.browser()
    await world.way_back(browser)
    (begun,) = browser.cookies.values()
    for cookie in (begun, begun[:-5], "x", "é"):
        browser.cookies = {"__Host-saga-session.0": cookie}
        assert await browser.who() == 401
    names = {"X-Forwarded-User": "ada", "X-Remote-User": "ada", "Impersonate-User": "ada", "Authorization": "Bearer a"}
    assert (await browser.ask("/who", names)).status == 401


@pytest.mark.parametrize(
    ("naming", "claims", "person"),
    [
        ({}, {}, Person("oidc:ada@example.com", ("oidc:ops",))),
        ({"username_prefix": "", "groups_prefix": ""}, {"groups": "ops"}, Person("ada@example.com", ("ops",))),
        ({"username_claim": "sub", "username_prefix": "", "groups_claim": ""}, {}, Person("https://id#7")),
        ({"username_claim": "sub", "username_prefix": "-"}, {"email_verified": False, "groups": None}, Person("7")),
        ({}, {"groups": ["system:masters"]}, Person("oidc:ada@example.com", ("oidc:system:masters",))),
        ({"groups_prefix": ""}, {"groups": ["ops", "system:masters"]}, "only Kubernetes may give"),
        ({"username_prefix": "-"}, {"email": "system:admin"}, "only Kubernetes may give"),
        ({"username_prefix": "sys"}, {"email": "tem:admin"}, "only Kubernetes may give"),
        ({}, {"email_verified": None}, "is verified"),
        ({}, {"email_verified": "false"}, "is verified"),
        ({}, {"email": ""}, "no claim 'email'"),
        ({}, {"email": "a\nb"}, "cannot be shown"),
        ({}, {"groups": [1]}, "not a list of names"),
    ],
)
def test_names_are_made_as_the_api_server_makes_them(naming, claims, person):
    naming = replace(Naming("https://id"), **naming)
    if isinstance(person, Person):
        assert naming.person(ADA | claims) == person
    else:
        with pytest.raises(ForbiddenError, match=person):
            naming.person(ADA | claims)


@pytest.mark.parametrize(
    "wanted", ["//a.example", "/\\a.example", "/\t/a.example", "https://a.example", "a", "", "/auth/signed-out", None]
)
def test_no_link_returns_to_another_site(wanted):
    assert guards.own_path(wanted) == "/"


@in_world
async def test_only_its_own_pages_may_send_anything(world):
    browser, form = await world.signed_in(), {"data": {"a": "b"}}
    fetched = {"Sec-Fetch-Mode": "cors", "Sec-Fetch-Dest": "empty"}
    refused = [
        ("POST", {}, form, 403),
        ("POST", {"Origin": "null"}, form, 403),
        ("POST", {"Origin": "https://wiki.saga.example"}, form, 403),
        ("POST", {"Origin": "https://saga.example:8443"}, form, 403),
        ("POST", {"Origin": "http://saga.example"}, form, 403),
        ("POST", OWN | LINK, form, 403),
        ("POST", OWN, {"data": "a=b"}, 415),
        ("POST", OWN | {"Content-Type": "multipart/form-data; boundary=a"}, {"data": b""}, 415),
        ("POST", OWN | {"Content-Type": "application/json"}, {"data": b"\xff"}, 400),
        ("POST", OWN, {"data": {"a": "b" * guards.BODY_LIMIT}}, 413),
        ("POST", OWN | {"Host": "other.example"}, form, 421),
        ("GET", {"Host": "other.example", "X-Forwarded-Host": "saga.example"}, {}, 421),
        ("GET", {"Host": "saga.example:8443"}, {}, 421),
        ("GET", fetched | {"Sec-Fetch-Site": "same-site"}, {}, 403),
        ("GET", LINK | {"Sec-Fetch-Dest": "iframe"}, {}, 403),
        ("GET", {"Origin": "https://other.example"}, {}, 403),
    ]
    for method, headers, body, status in refused:
        answer = await browser.ask("/who", headers, method, **body)
        assert (answer.status, world.posts) == (status, 0), (method, headers)
        assert guards.HEADERS.items() <= dict(answer.headers).items()
    assert (await browser.ask("/who", OWN, "POST", **form)).status == 200
    answer = await browser.ask("/who", LINK | {"Host": "SAGA.example:443"})
    assert (answer.status, answer.headers["Cache-Control"], world.posts) == (200, "no-store", 1)


@in_world
async def test_a_key_works_once_and_then_another_is_shown(world):
    shown = []
    (sign_in := KeySignIn(ORIGIN, Person("me"), shown.append)).new_key()
    first, second = await world.browser(sign_in), await world.browser(sign_in)
    for where in ("/who", "/who?one-time-key=", "/who?one-time-key=%ff", "/static/../who", "/auth/../who"):
        assert (await first.ask(where, LINK)).status in (401, 403, 404)
    assert (await first.ask(shown[0].path_qs, LINK)).headers["Location"] == "/"
    assert (await second.ask(shown[0].path_qs, LINK)).status == 401
    assert (await first.who(), await second.who()) == ("me", 401)
    assert (await second.ask(f"/who?a=b&{shown[1].query_string}", LINK)).headers["Location"] == "/who?a=b"
    assert (await first.who(), await second.who()) == ("me", "me")
