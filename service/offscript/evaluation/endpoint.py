"""A client for any OpenAI-compatible chat endpoint."""

import os
import re
from collections.abc import Callable

import requests
from requests.adapters import HTTPAdapter
from urllib3.util import Retry

from offscript_consumers.errors import OffscriptError
from offscript_consumers.formats.fields import at
from offscript_consumers.formats.values import storable

TEMPERATURE = 0.7
_KEY = "OFFSCRIPT_FORK_API_KEY"
BACKOFF_SECONDS = 0.5
_TRANSIENT_STATUSES = (408, 409, 429, 500, 502, 503, 504)
_THOUGHTS = re.compile(r"<think>.*?(</think>|$)", re.DOTALL)
# Given the messages and a seed, the model's reply.
Chat = Callable[[list[dict[str, str]], int], str]


def model_at(url: str | None, model: str | None, seconds: float, retries: int, tokens: int) -> Chat | None:
    """None if no model is named."""
    if (url is None) != (model is None):
        raise OffscriptError("--endpoint and --model go together.")
    return None if url is None else _Endpoint(url, model or "", seconds, retries, tokens).chat


class _Endpoint:
    def __init__(self, url: str, model: str, timeout_seconds: float, retries: int, max_tokens: int) -> None:
        if not re.fullmatch(r"https?://[^\s@?#]+", url):
            raise OffscriptError(f"Write the endpoint as http://HOST:PORT/v1, and put its key in {_KEY}.")
        self._url, self._timeout_seconds, self._retries = url, timeout_seconds, retries
        self._key = os.environ.get(_KEY, "").strip()
        self._parameters = {"model": model, "temperature": TEMPERATURE, "max_tokens": max_tokens}
        # Parameters that the server has refused, as it does for models that reason.
        self._refused: set[str] = set()

    def chat(self, messages: list[dict[str, str]], seed: int) -> str:
        for attempt in range(self._retries + 1):
            # The same seed would give the same empty reply.
            answer = self._ask({**self._parameters, "messages": messages, "seed": seed + attempt})
            reply = at(answer, "choices", 0, "message", "content")
            if isinstance(reply, str) and (text := _THOUGHTS.sub("", reply).strip()):
                return storable(text)
        raise OffscriptError(
            f"{self._url} keeps giving an empty reply: a model that reasons needs more --max-tokens."
        )

    def _ask(self, request: dict[str, object]) -> object:
        sent = {name: value for name, value in request.items() if name not in self._refused}
        if "max_tokens" in self._refused:
            sent["max_completion_tokens"] = request["max_tokens"]
        answer = self._post(sent)
        if answer.ok:
            try:
                return answer.json()
            except ValueError:
                problem = f"{self._url} does not answer in JSON: its address usually ends in /v1."
                raise OffscriptError(problem) from None
        named = {name for name in sent.keys() & {"max_tokens", "temperature", "seed"} if name in answer.text}
        if answer.status_code == 400 and named:
            self._refused |= named
            return self._ask(request)
        words = " ".join(answer.text.split()).replace(self._key or "\0", "***")[:300]
        # A server that refuses a key tends to quote part of it.
        cause = f"check {_KEY}" if answer.status_code in (401, 403) else words
        raise OffscriptError(f"{self._url} answered {answer.status_code}: {cause}.")

    def _post(self, body: dict[str, object]) -> requests.Response:
        retry = Retry(
            self._retries,
            allowed_methods=None,
            status_forcelist=_TRANSIENT_STATUSES,
            backoff_factor=BACKOFF_SECONDS,
            raise_on_status=False,
        )
        url = f"{self._url.rstrip('/').removesuffix('/chat/completions')}/chat/completions"
        headers = {"Authorization": f"Bearer {self._key}"} if self._key else {}
        try:
            with requests.Session() as session:
                session.mount(url, HTTPAdapter(max_retries=retry))
                return session.post(url, json=body, headers=headers, timeout=self._timeout_seconds)
        except requests.RequestException as error:
            silence = f"no answer within {self._timeout_seconds:g} s"
            cause = silence if "timed out" in str(error) else type(error).__name__
            raise OffscriptError(f"Cannot reach {self._url} ({cause}).") from None
