import json

import pytest

from offscript import OffscriptError
from offscript.evaluation.endpoint import model_at
from tests.support.stubs import answering


def test_a_model_that_reasons_gets_the_parameters_that_it_takes():
    requests = []

    def answer(path, headers, body):
        requests.append(request := json.loads(body))
        if refused := next((name for name in ("max_tokens", "temperature") if name in request), None):
            return 400, {"error": {"message": f"Unsupported parameter: '{refused}'", "param": refused}}
        return 200, {"choices": [{"message": {"content": "Hello"}}]}

    with answering(answer) as url:
        chat = model_at(url, "thinker", seconds=30, retries=0, tokens=99)
        assert [chat([], seed) for seed in range(2)] == ["Hello", "Hello"]
    assert (len(requests), requests[-1]["max_completion_tokens"]) == (4, 99)


def test_a_key_from_a_file_with_a_line_break_is_still_hidden_in_an_error(monkeypatch):
    monkeypatch.setenv("OFFSCRIPT_FORK_API_KEY", "sk-secret\n")
    with (
        answering(lambda _, headers, body: (402, {"no credit for": headers["authorization"]})) as url,
        pytest.raises(OffscriptError, match=r'"Bearer \*\*\*"'),
    ):
        model_at(url, "any", seconds=30, retries=0, tokens=9)([], 0)
