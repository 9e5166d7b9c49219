import json

from offscript.evaluation.endpoint import Endpoint
from tests.support.stubs import answering


def test_a_model_that_reasons_gets_the_parameters_that_it_takes():
    requests = []

    def answer(path, headers, body):
        requests.append(request := json.loads(body))
        if refused := next((name for name in ("max_tokens", "temperature") if name in request), None):
            return 400, {"error": {"message": f"Unsupported parameter: '{refused}'", "param": refused}}
        return 200, {"choices": [{"message": {"content": "Hello"}}]}

    with answering(answer) as url:
        endpoint = Endpoint(url, "thinker", None, timeout_seconds=30, retries=0, max_tokens=99)
        assert [endpoint.chat([], seed) for seed in range(2)] == ["Hello", "Hello"]
    assert (len(requests), requests[-1]["max_completion_tokens"]) == (4, 99)
