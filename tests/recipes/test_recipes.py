"""The code in docs/recipes.md, run with the real SDKs against a model stub. `make recipes` installs them."""

import base64
import json
import os
import re
import subprocess
from pathlib import Path

import pytest

from tests.recipes import stub
from tests.recipes.script import SESSION, said
from tests.support.samples import read, turns_by_id

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
PYTHON = os.environ.get("OFFSCRIPT_TEST_SDK_PYTHON", ROOT / ".cache/recipes/bin/python")
PAGE = (ROOT / "docs/recipes.md").read_text(encoding="utf-8")
MODES = ("sync", "async", "stream")
# Nothing but the stub is called: no price list, no tokenizer and no vendor's tracing.
OFFLINE = {
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LANGSMITH_TRACING": "false",
    "HF_HUB_OFFLINE": "1",
    "TRACELOOP_TELEMETRY": "false",
    "OPENAI_API_KEY": "none",
    "ANTHROPIC_API_KEY": "none",
}


def code(heading, language="python"):
    """The first such block under the heading that starts with these words."""
    return re.search(rf"^#+ {heading}.*?^```{language}\n(.*?)^```", PAGE, re.S | re.M)[1]


def exports(heading):
    return dict(re.findall(r"^export (\w+)=(\S+)", code(heading, "sh"), re.M))


def traced(*setups, **variables):
    setup = "\n".join([code("OpenTelemetry"), *setups])
    return {"setup": setup, "variables": exports("OpenTelemetry") | variables}


def instrumented(heading, library):
    """The page shows OpenAI's instrumentor, and the others differ only in name."""
    module = library.lower().replace(" ", "_")
    return code(heading).replace(".openai ", f".{module} ").replace("OpenAI", library.replace(" ", ""))


OWN, OWN_VARIABLES = code("OpenTelemetry's own"), exports("OpenTelemetry's own")
LATEST = {"OTEL_SEMCONV_STABILITY_OPT_IN": "gen_ai_latest_experimental"}
CALL_LOG = {"after": code("OpenAI Chat")}
RECIPES = {
    "openai_chat, call log": CALL_LOG,
    "openai_responses, call log": CALL_LOG,
    "anthropic_messages, call log": CALL_LOG,
    "litellm, callback": {"setup": code("LiteLLM")},
    "langchain, state": {"after": code("LangChain")},
    "openai_chat, OpenInference": traced(code("OpenInference")),
    "openai_responses, OpenInference": traced(code("OpenInference")),
    "anthropic_messages, OpenInference": traced(instrumented("OpenInference", "Anthropic")),
    "openai_agents, OpenInference": traced(instrumented("OpenInference", "OpenAI Agents")),
    "langchain, OpenInference": traced(instrumented("OpenInference", "LangChain")),
    "litellm, OpenInference": traced(instrumented("OpenInference", "LiteLLM")),
    "openai_chat, OpenLLMetry": traced(code("OpenLLMetry")),
    "openai_responses, OpenLLMetry": traced(code("OpenLLMetry")),
    "anthropic_messages, OpenLLMetry": traced(instrumented("OpenLLMetry", "Anthropic")),
    "langchain, OpenLLMetry": traced(instrumented("OpenLLMetry", "Langchain")),
    "openai_chat, log events": traced(OWN, **OWN_VARIABLES),
    "openai_chat, latest conventions": traced(OWN, **LATEST, **dict.fromkeys(OWN_VARIABLES, "span_only")),
    "openai_chat, two instrumentations": traced(code("OpenInference"), code("OpenLLMetry")),
    "openai_chat, spans and log events": traced(code("OpenInference"), OWN, **OWN_VARIABLES),
    "langchain, two instrumentations": traced(
        instrumented("OpenInference", "LangChain"), code("OpenLLMetry")
    ),
    "openai_agents, two instrumentations": traced(
        instrumented("OpenInference", "OpenAI Agents"), code("OpenInference")
    ),
}


def records_from(recipe, mode):
    job = {"application": recipe.partition(",")[0], "mode": mode, **RECIPES[recipe]}
    with stub.serving() as (url, exported):
        variables = {k: v.replace("http://localhost:8000", url) for k, v in job.get("variables", {}).items()}
        variables |= OFFLINE | {"OPENAI_BASE_URL": f"{url}/v1", "ANTHROPIC_BASE_URL": url}
        given = json.dumps(job | {"url": url})
        subprocess.run(
            [PYTHON, HERE / "run.py"], input=given, text=True, env=variables, check=True, timeout=300
        )
    return exported


@pytest.mark.recipes
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("recipe", RECIPES)
def test_what_is_read_is_what_was_said(recipe, mode, tmp_path):
    # The file stays, for a look at what failed.
    (log := tmp_path / "records.b64").write_bytes(
        b"\n".join(map(base64.b64encode, records_from(recipe, mode)))
    )
    conversations, account = read(log.read_bytes(), log.name)
    assert account.first_rejects == []
    assert turns_by_id(conversations) == {SESSION: said()}
