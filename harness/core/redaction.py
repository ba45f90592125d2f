"""What counts as a secret, and text with its secrets blanked out."""

import os
import re
from functools import lru_cache

BLANK = "***"
ADVICE = 'Put it in an environment variable, and have your code read os.environ["NAME"].'
# The last words of a name whose value is a secret, and of one whose value is a secret if it looks generated.
SECRET_NAME = re.compile(
    r"(^| )(password|passwd|passphrase|secret|authorization|auth|(api|access|secret|private|subscription) ?key"
    r"|(api|access|auth|bearer|refresh|hf) ?token)$|^token$"
)
DOUBTFUL_NAME = re.compile(r"(^| )(key|token|credentials?|cookie|sig|signature|pass|pwd|pat)$")
# Such as [MASK], ${oc.env:KEY}, the name of a variable, or what a message puts in a secret's place.
STAND_IN = re.compile(r"[<\[{$%*].*|[A-Z]+(_[A-Z]+)+|SECRET|EMPTY|(?i:none|null|true|false|password)|")
# Keys that their issuers mark: OpenAI and others, Hugging Face, GitHub, AWS, Google, Databricks, Slack, and any JWT.
MARKED_KEY = re.compile(
    r"\b(sk-[\w-]{0,200}[A-Za-z\d]{20}|(hf|gh[pousr]|github_pat)_[A-Za-z\d]{22}|A[KS]IA[A-Z\d]{16}|AIza[\w-]{35}"
    r"|dapi[a-f\d]{32}|xox[abps]-\d{8}|eyJ[\w-]{10,500}\.eyJ[\w-]+\.|(?<=Bearer )(?=[\w.~+/-]*\d)[\w.~+/-]{8})[\w+/=-]*"
)
# As in a command or a URL's query, in JSON or a Python dictionary, and for a variable in YAML.
NAMED_VALUES = (
    re.compile(r"(?<![\w-])(?P<name>[\w-]+)=['\"]?(?P<value>[^\s&;?:'\"]+)"),
    re.compile(r"['\"](?P<name>[\w-]+)['\"]: ?['\"](?P<value>[^'\"\n]+)"),
    re.compile(r"(?m)^ +(?P<name>[A-Z\d_]+): (?P<value>.+)"),
)
URL_PASSWORD = re.compile(r"(://[^\s/:@]*:)([^\s/]+)@")


def is_secret(name: str, value: str) -> bool:
    """Whether a setting or a variable of this name holds a secret. The path of a file that holds one is none."""
    if not _may_name_a_secret(name) or not (SECRET_NAME.search(_last_words(name)) or looks_generated(value)):
        return False
    return not (STAND_IN.fullmatch(value) or os.path.isfile(value))  # noqa: PTH113 (never raises)


def looks_generated(value: str, shortest: int = 16) -> bool:
    return " " not in value and len(value) >= (shortest if re.search(r"\d", value) else 32)


def secrets_in_environment() -> list[str]:
    """The longest first. A password such as `postgres` is left out, since that word has other uses."""
    values = ((name, os.environ[name].strip()) for name in os.environ if _may_name_a_secret(name))
    found = {value for name, value in values if is_secret(name, value) and re.fullmatch(r"(?![a-z]{,15}$).{8,}", value)}
    return sorted(found, key=len, reverse=True)


def without_values(text: str, known: list[str]) -> str:
    """Blank the secrets that need no name to be told: the `known` ones, marked keys, and passwords in URLs."""
    for secret in known:
        text = text.replace(secret, BLANK)
    text = MARKED_KEY.sub(BLANK, text)
    return URL_PASSWORD.sub(lambda url: url[0] if STAND_IN.fullmatch(url[2]) else f"{url[1]}{BLANK}@", text)


def without_secrets(text: str, known: list[str] | None = None) -> str:
    """`known` defaults to the secrets in the environment."""
    text = without_values(text, secrets_in_environment() if known is None else known)
    for pattern in NAMED_VALUES:
        text = pattern.sub(_blanked, text)
    return text


def holds_secret(name: str, value: str, known: list[str] | None = None) -> bool:
    """Whether the value is a secret, or has one within it."""
    return is_secret(name, value) or without_secrets(value, known) != value


def _blanked(found: re.Match[str]) -> str:
    return found[0].removesuffix(found["value"]) + BLANK if is_secret(found["name"], found["value"]) else found[0]


@lru_cache(maxsize=4096)
def _may_name_a_secret(name: str) -> bool:
    return any(pattern.search(_last_words(name)) for pattern in (SECRET_NAME, DOUBTFUL_NAME))


def _last_words(name: str) -> str:
    """Return the words of a dotted key's last part, however it is spelt: `model.options.apiKey` gives `api key`."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name.rpartition(".")[2])
    return " ".join(re.findall("[a-z]+", spaced.lower()))
