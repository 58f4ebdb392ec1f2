"""Against a stand-in for the identity provider, which can also issue a bad token."""

import time
from types import SimpleNamespace
from urllib.parse import parse_qsl, urlsplit

import pytest
from authlib.oauth2.rfc7636 import create_s256_code_challenge
from django.test import Client
from joserfc import jwt
from joserfc.jwk import RSAKey
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

from tests.support import serving
from tests.webapp.projects.test_people import invite, roles
from webapp.projects.models import User

KEY, OTHER_KEY = (RSAKey.generate_key(parameters={"kid": "1"}) for _ in range(2))


@pytest.fixture
def provider(settings, db):
    state = SimpleNamespace(key=KEY, claims={}, asked={})

    async def describe(request):
        ends = {"authorization_endpoint": "ask", "token_endpoint": "token", "jwks_uri": "keys"}
        return JSONResponse(
            {"issuer": url} | {name: f"{url}/{path}" for name, path in ends.items()}
        )

    async def issue(request):
        verifier = dict(parse_qsl((await request.body()).decode()))["code_verifier"]
        assert create_s256_code_challenge(verifier) == state.asked["code_challenge"]
        claims = {"iss": url, "aud": "tracewheel", "sub": "p-1", "preferred_username": "admin"}
        claims |= {"iat": (now := int(time.time())), "exp": now + 60, "nonce": state.asked["nonce"]}
        token = jwt.encode({"alg": "RS256", "kid": "1"}, claims | state.claims, state.key)
        return JSONResponse({"access_token": "a", "token_type": "Bearer", "id_token": token})

    def callback(client, then="/", answer="code=c"):
        state.asked = dict(parse_qsl(urlsplit(client.get("/oidc/", {"next": then}).url).query))
        return f"/oidc/callback/?{answer}&state={state.asked['state']}"

    routes = [
        Route("/.well-known/openid-configuration", describe),
        Route("/keys", JSONResponse({"keys": [KEY.as_dict(private=False)]})),
        Route("/token", issue, methods=["POST"]),
    ]
    with serving(Starlette(routes=routes)) as url:
        settings.OIDC_ISSUER = url
        settings.OIDC_CLIENT_ID = "tracewheel"
        settings.OIDC_CLIENT_SECRET = "client-secret"
        state.callback = callback
        yield state


def test_it_makes_one_account_which_is_no_local_ones(provider, project, signed_in, client):
    link = invite(signed_in("admin"), "viewer")
    assert client.get(provider.callback(client, link)).url == link
    assert client.get("/p/shop/").status_code == 404
    client.post(link)
    assert roles(project) == {"admin": "admin", "admin-2": "viewer"}
    assert (again := Client()).get(provider.callback(again, "//elsewhere.invalid/")).url == "/"
    assert again.get("/p/shop/").status_code == 200
    assert User.objects.count() == 2


@pytest.mark.parametrize(
    "fault",
    [
        {"key": OTHER_KEY},
        {"claims": {"aud": "another-app"}},
        {"claims": {"iss": "another-provider"}},
        {"claims": {"nonce": "old"}},
        {"claims": {"exp": 1}},
    ],
)
def test_a_bad_token_signs_nobody_in(provider, client, fault):
    vars(provider).update(fault)
    assert "Single sign-on failed" in client.get(provider.callback(client), follow=True).text
    assert not User.objects.exists()


def test_it_fails_when_denied_or_begun_in_another_browser(provider, client):
    for browser, answer in ((Client(), "code=c"), (client, "error=access_denied")):
        page = browser.get(provider.callback(client, answer=answer), follow=True)
        assert "Single sign-on failed" in page.text
    assert not User.objects.exists()
