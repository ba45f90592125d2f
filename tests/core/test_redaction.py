"""What counts as a secret. All the keys here are made up."""

import logging
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.core.console import default_logging
from harness.core.errors import HarnessError, described
from harness.core.redaction import without_secrets
from harness.models.identity.user_code import require_no_secrets_in_code
from harness.store.secret_settings import require_no_secrets

KEY = "x7Qp2LmZ9vB4nR8tW1yC5dF3"


@pytest.mark.parametrize(
    "settings",
    [
        *({name: "sesame"} for name in ("api_key", "apiKey", "OPENAI_API_KEY", "password", "token", "client_secret")),
        {"password": 123456},
        {"headers": {"X-Api-Key": "sesame"}},
        {"headers": [f"Bearer {KEY}"]},
        {"auth": ["me", "sesame"]},
        {"key": KEY},
        {"first": f"sk-proj-{KEY}"},
        {"first": f"hf_{KEY}"},
        {"address": "postgresql://me:sesame@127.0.0.1/db"},
        {"address": f"http://127.0.0.1/score?a=1&key={KEY}"},
        {"connection": "host=db password=sesame"},
        {"stages": ["mine:api_key=sesame@0.1"]},
    ],
)
def test_a_secret_setting_is_refused_by_its_key_alone(settings):
    with pytest.raises(HarnessError, match=rf"^options\.{next(iter(settings))}\S* looks like a secret") as refusal:
        require_no_secrets({"options": settings})
    assert not any(secret in str(refusal.value) for secret in ("sesame", KEY, "123456"))


def test_ordinary_settings_pass():
    Path("key-2024-0123456789.json").touch()
    settings = {
        **{"max_tokens": 5, "tokenizer": "bert-base-uncased-2024", "pad_token": "pad", "token": "[MASK]"},
        **{"key": "model_ema_v2", "api_key": "EMPTY", "auth": False, "secret": None, "api_key_env": "MY_KEY"},
        **{"credentials": "key-2024-0123456789.json", "name": "sk-logreg-2024-baseline-1a2b3c4d", "passes": 3},
        **{"path": "models:/spam@champion", "hub": "hf://bert@main", "url": "http://127.0.0.1:80/a@b?page=2"},
        **{"revision": "5dd2b1c" * 6, "checkpoint": "epoch=3-step=90.ckpt"},
    }
    assert require_no_secrets({"options": settings}) is None
    assert without_secrets(repr(settings)) == repr(settings)


@pytest.mark.parametrize(
    ("line", "is_refused"),
    [
        (f'API_KEY = "{KEY}"', True),
        (f"def build(token: str = '{KEY}'): ...", True),
        (f'os.environ["SERVICE_KEY"] = "{KEY}"', True),
        ('connect(password="sesame")', True),
        (f"# the old one: hf_{KEY}", True),
        ('API_KEY = os.environ["OPENAI_API_KEY"]', False),
        ('Client(api_key="ollama", token="word2vec")', False),
        ('address = f"postgresql://{user}:{password}@db"', False),
        ('headers = {"Authorization": f"Bearer {key}"}', False),
    ],
)
def test_a_secret_in_code_is_refused_by_its_line(line, is_refused):
    Path("net.py").write_text(f"import os\n{line}\n")
    if is_refused:
        with pytest.raises(HarnessError, match=r"Line 2 of net\.py"):
            require_no_secrets_in_code([Path("net.py")])
    else:
        assert require_no_secrets_in_code([Path("net.py")]) is None


@given(st.text(max_size=20), st.integers(250, 300))
def test_no_part_of_a_variables_secret_is_in_an_error_that_is_cut_short(before, length):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SERVICE_KEY", KEY)
        assert KEY[:4] not in described(ValueError(f"{before:.<{length}}{KEY}"))


def test_a_programs_own_log_gets_no_secret_and_no_control_character(monkeypatch, caplog):
    monkeypatch.setenv("SERVICE_KEY", KEY)
    monkeypatch.setenv("POSTGRES_PASSWORD", "postgres")
    with default_logging():
        logging.getLogger("harness.runner").warning("postgres: %s 100%% \x1b[2J", KEY)
    assert caplog.messages == ["postgres: *** 100% ⟨U+001B⟩[2J"]
