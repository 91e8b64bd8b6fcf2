"""`OpenAICompatible`: straight to the server, with its own key, by the user's proxy and CA."""

import base64
import os
import ssl
import subprocess

import pytest
from fake_provider import Fail, FakeProvider, Reply
from fake_provider.client_side import finish_program, forecasts, start_program

from stepframe import Agent, ModelError, OpenAICompatible

CA_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")


@pytest.fixture(autouse=True)
def plain_environment(monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name in (*CA_VARIABLES, "SSL_CERT_DIR"):
            monkeypatch.delenv(name)


@pytest.fixture
def proxy():
    """It tunnels HTTPS, and answers plain HTTP itself."""
    with FakeProvider() as provider:
        yield provider
        assert not provider.refused


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tls")
    command = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2 "
        "-subj /CN=tests -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem"
    )
    subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    return folder / "cert.pem"


@pytest.fixture
def secure(certificate):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, certificate.with_name("key.pem"))
    with FakeProvider(context) as provider:
        yield provider
        assert not provider.refused


def agent_at(url, key=None, name="local", **setup):
    return Agent(model=OpenAICompatible(name, url + "/v1", key), retries=0, **setup)


def test_it_has_tools_and_prices_without_importing_litellm(server):
    source = """
        import asyncio, sys
        from stepframe import Agent, OpenAICompatible

        def forecast(city: str):
            return "Sunny"

        agent = Agent(model=OpenAICompatible("gpt-4o-mini", sys.argv[1]), tools=[forecast])
        agent.run("Oslo?")
        asyncio.run(agent.arun("Thanks."))
        print(round(agent.usage["usd"], 6), {"litellm", "openai", "pandas"} & set(sys.modules))
    """
    server.script(Reply(calls=forecasts("Oslo"), usage=(1000, 0)))
    server.script(Reply("Sunny.", usage=None), Reply("Bye.", usage=(1000, 1000)))
    usd, imported = finish_program(start_program(source, server.url + "/v1")).split(maxsplit=1)
    assert 0.0009 < float(usd) < 0.001 and imported == "set()\n"


@pytest.mark.parametrize("key", [None, "its-own-key"])
def test_it_sends_only_the_key_that_it_was_given(key, server, via, monkeypatch, tmp_path):
    for name in ("OPENAI_API_KEY", "OPENAI_ORGANIZATION", "OPENAI_PROJECT_ID", "LITELLM_API_KEY"):
        monkeypatch.setenv(name, "someone-elses")
    (tmp_path / "netrc").write_text("machine 127.0.0.1 login ada password someone-elses\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    server.script("Hello.")
    agent = agent_at(server.url, key, api_key=key and "someone-elses")
    via.run(agent, "Hi")
    (request,) = server.requests
    assert request.headers["authorization"] == (key and f"Bearer {key}")
    assert "someone-elses" not in str(request.headers) + request.raw.decode()


def test_it_sends_the_agents_key_but_not_to_a_fallback_elsewhere(server, proxy, via):
    server.script(Fail(503, "Down"))
    proxy.script("Hello.")
    params = {"api_key": "the-agents-key", "api_base": server.url + "/v1", "retries": 0}
    first, spare = (OpenAICompatible("local", each.url + "/v1") for each in (server, proxy))
    assert via.run(Agent(model=first, fallback_models=[spare], **params), "Hi").text == "Hello."
    assert server.requests[0].headers["authorization"] == "Bearer the-agents-key"
    assert "the-agents-key" not in str(proxy.requests[0].headers) + proxy.requests[0].raw.decode()


def test_its_repr_holds_no_secret():
    model = OpenAICompatible(
        "local", "http://ada:private-1@127.0.0.1/v1?key=private-2", "private-3"
    )
    assert "local" in repr(model) and "private" not in repr(model)


@pytest.mark.parametrize(
    ("given", "path"),
    [
        ("/v1/", "/v1/chat/completions"),
        ("/v1/chat/completions", "/v1/chat/completions"),
        ("/v1?api-version=1", "/v1/chat/completions?api-version=1"),
    ],
)
def test_the_forms_of_api_base(given, path, server, via):
    server.script("Hello.")
    via.run(Agent(model=OpenAICompatible("org/model:8b", server.url + given)), "Hi")
    assert (server.requests[0].path, server.requests[0].model) == (path, "org/model:8b")


@pytest.mark.parametrize("base", ["127.0.0.1:8000", "", None])
def test_an_api_base_that_is_no_url_fails_at_once(base):
    with pytest.raises((TypeError, ValueError), match="api_base"):
        OpenAICompatible("local", base)


def test_options_reach_the_server_and_ours_do_not(server, via):
    server.script("Hello.")
    extras = {"extra_body": {"min_p": 0.1}, "extra_headers": {"x-team": "blue"}}
    agent = agent_at(server.url, top_k=4, drop_params=True, timeout=30, **extras)
    via.run(agent, "Hi", stop_words=["END"])
    (request,) = server.requests
    assert request.headers["x-team"] == "blue"
    assert request.body == {
        "model": "local",
        "messages": [{"role": "user", "content": "Hi"}],
        "stream": True,
        "stream_options": {"include_usage": True},
        "stop": ["END"],
        "top_k": 4,
        "min_p": 0.1,
    }


def test_an_unknown_model_has_no_price(server, via):
    server.script("Hello.")
    assert via.run(agent_at(server.url), "Hi").usage["usd"] is None


def test_agents_share_one_connection(server, via):
    server.respond = lambda request: "Hello."
    for _ in range(3):
        via.run(agent_at(server.url), "Hi")
        assert server.open_connections == 1
    assert server.accepted == 1


@pytest.mark.parametrize("variable", ["HTTP_PROXY", "http_proxy", "ALL_PROXY"])
def test_a_proxy_is_used_with_its_login(variable, server, proxy, via, monkeypatch):
    monkeypatch.setenv(variable, proxy.url.replace("//", "//ada:p%40ss@"))
    proxy.script("Hello.")
    assert via.run(agent_at(server.url, "its-own-key"), "Hi").text == "Hello."
    (request,) = proxy.requests
    assert request.path == server.url + "/v1/chat/completions"
    assert request.headers["authorization"] == "Bearer its-own-key"
    assert base64.b64decode(request.headers["proxy-authorization"].split()[1]) == b"ada:p@ss"


def test_no_proxy_is_honoured(server, proxy, via, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", proxy.url)
    monkeypatch.setenv("NO_PROXY", "localhost,127.0.0.1")
    server.script("Hello.")
    assert via.run(agent_at(server.url), "Hi").text == "Hello."


@pytest.mark.parametrize("scheme", ["http", "socks5"])
def test_a_proxy_that_fails_is_not_passed_by(scheme, server, via, monkeypatch):
    with FakeProvider() as gone:
        monkeypatch.setenv("ALL_PROXY", gone.url.replace("http://", f"{scheme}://ada:private-1@"))
    with pytest.raises(ModelError) as raised:
        via.run(agent_at(server.url), "Hi")
    assert "private-1" not in str(raised.value) and not server.requests


def test_an_unknown_certificate_is_refused(secure, via):
    with pytest.raises(ModelError, match="(?i)certificate"):
        via.run(agent_at(secure.url), "Hi")
    assert not secure.requests


@pytest.mark.parametrize("variable", CA_VARIABLES)
def test_the_users_ca_is_trusted_for_its_own_host(variable, secure, certificate, via, monkeypatch):
    monkeypatch.setenv(variable, str(certificate))
    secure.script("Hello.")
    assert via.run(agent_at(secure.url), "Hi").text == "Hello."
    with pytest.raises(ModelError, match="(?i)certificate"):
        via.run(agent_at(secure.url.replace("127.0.0.1", "localhost")), "Hi")


def test_a_missing_ca_file_is_an_error_that_names_it(secure, via, monkeypatch, tmp_path):
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "missing.pem"))
    with pytest.raises(ModelError, match="missing.pem|SSL_CERT_FILE"):
        via.run(agent_at(secure.url), "Hi")


def test_https_is_tunnelled_and_each_side_gets_its_own_secret(
    secure, certificate, proxy, via, monkeypatch
):
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    monkeypatch.setenv("HTTPS_PROXY", proxy.url.replace("//", "//ada:pass@"))
    secure.script("Hello.")
    assert via.run(agent_at(secure.url, "its-own-key"), "Hi").text == "Hello."
    (tunnel,), (request,) = proxy.tunnels, secure.requests
    assert tunnel["proxy-authorization"] and not tunnel["authorization"]
    assert request.headers["authorization"] and not request.headers["proxy-authorization"]
