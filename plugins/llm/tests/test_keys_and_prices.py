"""A vendor's secrets go only to that vendor, and prices belong to a model."""

import urllib.parse

import pytest

import evoh
import evoh.toolkit
from evoh import Usage
from plugins.llm.tests.fake_service import MODEL, Raw, error

KEY, GATEWAY_KEY, ACCOUNT = "made-up/key+0123456789", "made-up-gateway-key", "made-up-account"
CALL = Usage(1000, 2000, 4000, 100)


@pytest.fixture
def variables(monkeypatch, sdk):
    names = {"API_KEY": KEY, "CUSTOM_HEADERS": f"X-Gateway: {GATEWAY_KEY}", "ORG_ID": ACCOUNT, "PROJECT_ID": ACCOUNT}
    for name, value in names.items():
        monkeypatch.setenv(f"{sdk.upper()}_{name}", value)


def policy_of(experiment, *overrides):
    config = evoh.toolkit.load_config(experiment, *overrides)["policy"]
    return evoh.create("policy", config.pop("name"), **config)


@pytest.mark.parametrize("own_variable", ["", "http://127.0.0.1:1/v1"])
def test_another_server_gets_nothing_of_the_vendors(fake_service, ask, sdk, variables, monkeypatch, own_variable):
    monkeypatch.setenv(f"{sdk.upper()}_BASE_URL", own_variable)
    ask(fake_service.policy(sdk))
    assert "made-up" not in str(fake_service.seen[0].headers)


def test_the_vendors_own_variable_for_an_address_gets_its_key_and_headers(
    fake_service, ask, sdk, variables, monkeypatch
):
    monkeypatch.setenv(f"{sdk.upper()}_BASE_URL", fake_service.policy(sdk)["base_url"] + "/")
    ask({"name": sdk, "model": MODEL})
    sent = {"authorization": f"Bearer {KEY}", "openai-organization": ACCOUNT, "openai-project": ACCOUNT}
    sent = sent if sdk == "openai" else {"x-api-key": KEY}
    assert (sent | {"x-gateway": GATEWAY_KEY}).items() <= fake_service.seen[0].headers.items()


def test_a_named_variable_is_sent_alone(fake_service, ask, sdk, variables):
    ask(fake_service.policy(sdk, api_key_env=f"{sdk.upper()}_API_KEY"))
    assert [value[-len(KEY) :] for value in fake_service.seen[0].headers.values() if "made-up" in value] == [KEY]


@pytest.mark.parametrize(
    ("url", "gets_it"),
    [
        (None, True),
        ("https://eu.api.openai.com/v1", True),
        ("http://api.openai.com/v1", False),
        ("https://api.openai.com.example/v1", False),
        ("https://notapi.openai.com/v1", False),
    ],
)
def test_only_the_vendors_hosts_over_https_count_as_the_vendor(url, gets_it):
    assert evoh.create("policy", "openai", model="m", base_url=url).key_variable == (
        "OPENAI_API_KEY" if gets_it else None
    )


def test_a_server_that_wants_a_key_gets_advice_to_name_one(fake_service, ask, sdk, variables):
    fake_service.answer = lambda seen: error(401, "No key.")
    with pytest.raises(evoh.InputError, match="api_key_env=MY_KEY"):
        ask(fake_service.policy(sdk))


def test_a_redirect_is_not_followed(fake_service, ask, sdk):
    elsewhere = f"http://127.0.0.1:{fake_service.server_port}/elsewhere"
    fake_service.answer = lambda seen: Raw(307, headers={"location": f"{elsewhere}?token=abc"})
    with pytest.raises(evoh.InputError, match=f"redirects to {elsewhere}\n"):
        ask(fake_service.policy(sdk))
    assert len(fake_service.seen) == 1


@pytest.mark.parametrize(("host", "proxied"), [("127.0.0.1", False), ("models.invalid", True)])
def test_a_proxy_carries_only_what_leaves_this_machine(fake_service, ask, monkeypatch, tmp_path, host, proxied):
    (tmp_path / "netrc").write_text("default login me password made-up")
    variables = {
        "http_proxy": f"127.0.0.1:{fake_service.server_port}",
        "no_proxy": "",
        "NETRC": str(tmp_path / "netrc"),
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(evoh.InputError):
        ask(fake_service.policy(base_url=f"http://{host}:{fake_service.server_port}/v0"))
    assert fake_service.seen[0].path.startswith("http://") == proxied
    assert "authorization" not in fake_service.seen[0].headers


@pytest.mark.parametrize("echo", [KEY.replace("/", r"\/"), urllib.parse.quote(KEY, safe="")])
def test_an_escaped_echo_of_the_key_is_masked(fake_service, ask, monkeypatch, echo):
    monkeypatch.setenv("MY_KEY", KEY)
    body = '{"choices": [{"message": {"content": "It is ECHO."}}]}'.replace("ECHO", echo)
    fake_service.answer = lambda seen: Raw(200, body)
    assert ask(fake_service.policy(api_key_env="MY_KEY")).text == "It is [key]."


def test_changing_a_shipped_experiments_model_changes_its_prices():
    assert policy_of("react-claude").price(CALL) == pytest.approx(
        (1000 * 5 + 2000 * 0.5 + 4000 * 6.25 + 100 * 25) / 1e6
    )
    haiku = policy_of("react-claude", "policy.model=claude-haiku-4-5")
    assert haiku.price(CALL) == pytest.approx((1000 * 1 + 2000 * 0.1 + 4000 * 1.25 + 100 * 5) / 1e6)


@pytest.mark.parametrize("change", ["policy.model=gpt-9-unlisted", "policy.extra_body.service_tier=priority"])
def test_prices_that_no_list_has_are_unknown(change):
    assert policy_of("react-gpt", change).price(CALL) is None


def test_a_users_prices_do_not_pass_to_another_model(fake_service, tmp_path):
    mine = {"policy": fake_service.policy(prices={"input": 1, "output": 1}), "stages": {"evaluate": {}}}
    assert policy_of(mine, f"policy.model={MODEL}").price(CALL) == pytest.approx(7100 / 1e6)
    assert policy_of(mine, "policy.model=larger").price(CALL) is None


def test_a_server_of_ones_own_is_free_for_any_model_but_a_paid_service_is_not():
    assert policy_of("react-qwen", "policy.model=Qwen/Qwen3-4B").price(CALL) == 0
    paid = ["policy.model=deepseek-flash", "policy.base_url=https://api.deepseek.com"]
    with pytest.raises(evoh.InputError, match="is paid for"):
        policy_of("react-qwen", *paid).check()
    # It is half of this outside its peak hours.
    assert policy_of("react-qwen", *paid, "policy.prices=null").price(Usage(1000)) == pytest.approx(0.0003)
