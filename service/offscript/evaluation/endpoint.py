"""A client for any OpenAI-compatible chat endpoint."""

import re
from dataclasses import dataclass, field

import requests
from requests.adapters import HTTPAdapter
from urllib3.util import Retry

from offscript_consumers.errors import OffscriptError
from offscript_consumers.formats.fields import at, storable

TEMPERATURE = 0.7
BACKOFF_SECONDS = 0.5
_PASSING_STATUSES = (408, 409, 429, 500, 502, 503, 504)
_INSTEAD = {"max_tokens": "max_completion_tokens", "temperature": "", "seed": ""}
_THOUGHTS = re.compile(r"<think>.*?(</think>|$)", re.DOTALL)


@dataclass(frozen=True)
class Endpoint:
    url: str
    model: str
    key: str | None = field(repr=False)
    timeout_seconds: float
    retries: int
    max_tokens: int
    # Parameters that the server has refused, as it does for models that reason.
    _refused: set[str] = field(default_factory=set, init=False)

    def __post_init__(self) -> None:
        if not re.fullmatch(r"https?://[^\s@?#]+", self.url):
            raise OffscriptError(
                "Write the endpoint as http://HOST:PORT/v1, and put its key in OFFSCRIPT_FORK_API_KEY."
            )

    def chat(self, messages: list[dict[str, str]], seed: int) -> str:
        request = {
            "model": self.model,
            "messages": messages,
            "temperature": TEMPERATURE,
            "max_tokens": self.max_tokens,
        }
        for attempt in range(self.retries + 1):
            # The same seed would give the same empty reply.
            reply = at(self._post({**request, "seed": seed + attempt}), "choices", 0, "message", "content")
            if isinstance(reply, str) and (text := _THOUGHTS.sub("", reply).strip()):
                return storable(text)
        raise OffscriptError(
            f"{self.url} keeps giving an empty reply: a model that reasons needs more --max-tokens."
        )

    def _post(self, request: dict[str, object]) -> object:
        sent = {_INSTEAD[k] if k in self._refused else k: v for k, v in request.items()}
        sent.pop("", None)
        retry = Retry(
            self.retries,
            allowed_methods=None,
            status_forcelist=_PASSING_STATUSES,
            backoff_factor=BACKOFF_SECONDS,
            raise_on_status=False,
        )
        url = f"{self.url.rstrip('/').removesuffix('/chat/completions')}/chat/completions"
        headers = {"Authorization": f"Bearer {self.key.strip()}"} if self.key else {}
        try:
            with requests.Session() as session:
                session.mount(url, HTTPAdapter(max_retries=retry))
                answer = session.post(url, json=sent, headers=headers, timeout=self.timeout_seconds)
        except requests.RequestException as error:
            cause = (
                f"no answer within {self.timeout_seconds:g} s"
                if "timed out" in str(error)
                else type(error).__name__
            )
            raise OffscriptError(f"Cannot reach {self.url} ({cause}).") from None
        try:
            if answer.ok:
                return answer.json()
        except ValueError:
            raise OffscriptError(
                f"{self.url} does not answer in JSON: its address usually ends in /v1."
            ) from None
        if answer.status_code == 400 and (
            named := {k for k in _INSTEAD.keys() & sent.keys() if k in answer.text}
        ):
            self._refused.update(named)
            return self._post(request)
        # A server that refuses a key tends to quote part of it.
        words = (
            "check OFFSCRIPT_FORK_API_KEY"
            if answer.status_code in (401, 403)
            else " ".join(answer.text.split())
        )
        raise OffscriptError(
            f"{self.url} answered {answer.status_code}: {words.replace(self.key or chr(0), '***')[:300]}."
        )
