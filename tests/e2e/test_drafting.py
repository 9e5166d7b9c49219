import json
import re
from contextlib import contextmanager

import pytest

from offscript import Conversation, Turn, load_rules
from offscript.rules import parsing
from offscript.rules.clauses import clauses_in, listed
from tests.support.model_server import MODEL, ModelServer
from tests.support.offscript import invoke
from tests.support.stubs import answering
from tests.support.traffic import write_lines

CLAUSE = "An order can be cancelled only while it is pending."
POLICY = f"# Orders\n{CLAUSE} Be polite to the café's guests.\n- Write to help@example.org for $5 refunds.\n"
RULE = f"""\
  # Clause: {CLAUSE}
  - name: only-pending
    step: cancel_order
    same: order_id
    only_if: >-
      last.get_order.status == "pending"
"""
BROKEN = "  - name: broken\n    step: cancel_order\n    only_if: args.order_id ==\n"
PRIVATE = ("Quill", "quill", "W77", "4321", "hunter2", "Elm", "example.org")


def order(number):
    """Every fifth order was delivered."""
    result = {
        "status": "pending" if number % 5 else "delivered",
        "name": "quill",
        "email": "quill@example.org",
        "street": f"{number} Elm Road",
        "total": 4321,
        "placed": "2031-04-05",
        "gifts": {f"Quill{number}": True},
    }
    key = {"order_id": f"W77{number}"}
    turns = (
        Turn("user", "I am Ann Quill."),
        Turn("tool_call", "get_order", key | {"password": "hunter2"}, json.dumps(result)),
        Turn("tool_call", "cancel_order", key | ({"express": True} if number == 1 else {}), "true"),
    )
    return Conversation(f"c{number}", turns, workflow="shop")


LOG = [order(number) for number in range(10)]


def fenced(*rules):
    return f"Here it is:\n- step: by step\n```yaml\nrules:\n{''.join(rules)}```\nAnything else?"


@pytest.fixture
def draft(tmp_path):
    def run(*flags, policy=None, answer=None, **settings):
        (tmp_path / "policy.md").write_bytes(policy or POLICY.encode())
        if answer is not None:
            (tmp_path / "answer.md").write_text(answer, encoding="utf-8")
            flags += ("--answer", "answer.md")
        log = write_lines(tmp_path / "log.jsonl", LOG)
        return invoke("rules", "draft", "policy.md", log, *flags, cwd=tmp_path, **settings)

    return run


def flagged(file):
    return {(v.rule, v.conversation_id) for v in parsing.rules_in(file, "The draft", None).check(LOG)}


DELIVERED = {("only-pending", "c0"), ("only-pending", "c5")}


@contextmanager
def model(*replies):
    """A number stands for that status. Yields the command's flags, and the requests' messages."""
    requests = []

    def answer(path, headers, body):
        requests.append(json.loads(body)["messages"])
        reply = replies[len(requests) - 1] if headers["Authorization"] == "Bearer key" else 401
        return (
            (reply, {}) if isinstance(reply, int) else (200, {"choices": [{"message": {"content": reply}}]})
        )

    with answering(answer) as url:
        yield ("--endpoint", f"{url}/v1", "--model", "m"), requests


def test_the_brief_has_the_policy_and_shapes_but_no_customer_s_values(draft):
    brief = draft().stdout
    assert "Write to [email] for $5 refunds." in brief
    assert "{order_id: text, password: masked secret}" in brief
    assert "{order_id: text, express: true}" in brief
    shape = '{status: "pending" | text, name: text, email: masked email, street: text, total: number, '
    assert shape + "placed: text like 9999-99-99, gifts: {<key>: true}}" in brief
    assert [word for word in PRIVATE if word in brief] == []


def test_the_brief_teaches_every_key_and_its_example_compiles(draft):
    brief = draft().stdout
    assert [key for key in parsing._Entry.model_fields if not re.search(rf"`{key}\b", brief)] == []
    tried = draft(answer=brief).stdout
    assert ("Left out" in tried, flagged(tried)) == (
        False,
        {("cancel-only-while-pending", c) for _, c in DELIVERED},
    )


def test_a_draft_has_clauses_counts_examples_and_what_is_not_covered(draft, tmp_path):
    done = draft("--workflow", "shop", answer=fenced(RULE))
    assert f"  # Clause: {CLAUSE}\n  # Flags 2 of the 10 conversations" in done.stdout
    assert re.search(r'#   c5, turn 2: cancel_order needs .* "delivered"', done.stdout)
    assert done.stdout.endswith(
        "# No rule covers these clauses:\n"
        "# - Be polite to the café's guests.\n"
        "# - Write to [email] for $5 refunds.\n"
    )
    assert "In 2, the calls were: get_order (succeeded), cancel_order (succeeded)." in done.stderr
    # Nothing is put in force: there is no database.
    assert {path.name for path in tmp_path.iterdir()} == {"policy.md", "answer.md", "log.jsonl"}
    (file := tmp_path / "rules.yaml").write_text(done.stdout, encoding="utf-8")
    assert (load_rules(file).workflow, flagged(done.stdout)) == ("shop", DELIVERED)
    assert draft("--workflow", "shop", answer=done.stdout).stdout == done.stdout


@pytest.mark.parametrize(
    "answer",
    [
        f"rules:\n{RULE}",
        f"Sure.\n\n{RULE}\nThat is all: enjoy.\n",
        re.sub("(?m)^  ", "", RULE),
        fenced(RULE).replace("  ", "\xa0\xa0").replace("\n", "\r\n"),
        fenced(BROKEN) + "\nOr rather:\n" + fenced(RULE),
        "- {name: only-pending, step: cancel_order, only_if: \"last.get_order.status == 'pending'\"}",
    ],
)
def test_rules_are_found_however_a_model_wraps_them(draft, answer):
    assert flagged(draft(answer=answer).stdout) == DELIVERED


@pytest.mark.parametrize(
    ("other", "words"),
    [
        (BROKEN, "The rule `- name: broken`, line 3"),
        ("  - name: open\n    step: [cancel_order\n", "not valid YAML"),
        (RULE, "the name of an earlier rule"),
    ],
)
def test_a_mistake_costs_only_its_own_rule(draft, other, words):
    done = draft(answer=fenced(RULE, other))
    assert (words in done.stderr, words in done.stdout, flagged(done.stdout)) == (True, True, DELIVERED)


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        (".status", ".statos", "No conversation has last.get_order.statos. Is status meant?"),
        ("step: cancel_order", "step: cancel_ordr", "Is cancel_order meant?"),
        ('"pending"\n', '"open"\n', "Flags 10 of the 10 conversations that have its step. That is many"),
        (
            "last.get_order.status",
            'calls.filter(c, c.tool == "get_ordr")[0].result.status',
            "Is get_order meant?",
        ),
        ('== "pending"', """== "pending" && calls.all(c, !(c.tool in ['x', 'get_order']))""", "has x."),
        (CLAUSE, "Nobody wrote this.", "No `# Clause:` line"),
        ('status == "pending"', 'email.endsWith(".org")', "Not judged in 10"),
    ],
)
def test_a_rule_that_compiles_may_still_get_feedback(draft, old, new, words):
    assert words in draft(answer=fenced(RULE.replace(old, new))).stderr


def test_a_rule_that_many_conversations_keep_is_not_suspected_for_those_that_break_it(draft):
    half = RULE.replace('last.get_order.status == "pending"', 'args.order_id < "W774"')
    assert "Flags 6 of the 10 conversations that have its step.\n" in draft(answer=fenced(half)).stderr


def test_a_long_explanation_is_given_whole(draft):
    others = "".join(f' || last.get_order.status == "state {number}"' for number in range(9))
    file = draft(answer=fenced(RULE.replace('"pending"\n', f'"pending"{others}\n'))).stdout
    (first, _) = parsing.rules_in(file, "The draft", None).check(LOG)
    assert len(first.description) > 600
    assert first.description in re.sub(r"\n +# +", " ", file)


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"answer": "I cannot help."}, "has no rule"),
        ({"answer": f"```yaml\nrules:\n{RULE}"}, "cut off"),
        ({"answer": fenced(BROKEN)}, "No rule compiles"),
        ({"policy": b" \n"}, "The policy is empty"),
        ({"policy": b"%PDF-1.7\n"}, "plain text"),
    ],
)
def test_bad_input_gives_its_cause_and_no_draft(draft, given, words):
    done = draft(**given)
    assert (done.returncode, done.stdout, words in done.stderr) == (2, "", True)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_policy_that_windows_saved_gives_the_same_brief(draft, encoding):
    assert draft(policy=POLICY.replace("\n", "\r\n").encode(encoding)).stdout == draft().stdout


def test_a_sentence_that_is_repeated_under_each_tool_is_covered_for_each():
    policy = (
        "* pay:\nALL of these:\n• The user is logged\n  in first.\n\n* close:\nThe user is logged in first.\n"
    )
    clauses = clauses_in(policy, {"pay", "close"})
    assert listed(clauses) == ["- pay, close: The user is logged in first."]
    assert [clause.is_covered(["the user is **logged in** first"], ["pay"]) for clause in clauses] == [
        True,
        False,
    ]


def test_mistakes_go_back_to_the_model_without_values_until_none_is_left(draft):
    too_strict = RULE.replace('status == "pending"', 'street == "x" || last.get_order.total < 5')
    with model("No.", fenced(too_strict, BROKEN), fenced(RULE)) as (flags, requests):
        done = draft(*flags, fork_api_key="key")
    assert done.stdout == draft(answer=fenced(RULE)).stdout
    assert [len(messages) for messages in requests] == [1, 3, 3]
    assert requests[0][0]["content"] == draft().stdout
    assert "has no rule" in requests[1][2]["content"]
    assert re.search("name: broken.*Flags 10 of.*Be polite", requests[2][2]["content"], re.S)
    assert [word for word in PRIVATE if word in str(requests)] == []


@pytest.mark.parametrize(
    "later", ["I give up.", 400, fenced(RULE, BROKEN), fenced(RULE.replace(".status", ".x"))]
)
def test_the_best_draft_stands_when_the_next_answer_is_no_better(draft, later):
    with model(fenced(RULE, BROKEN), later) as (flags, requests):
        done = draft(*flags, "--rounds", 2, fork_api_key="key")
    assert (done.returncode, len(requests), flagged(done.stdout)) == (0, 2, DELIVERED)


def test_a_refused_key_or_a_missing_model_is_named(draft):
    with model() as (flags, _):
        assert "check OFFSCRIPT_FORK_API_KEY" in draft(*flags).stderr
        assert "go together" in draft(*flags[:2]).stderr


@pytest.mark.slow
def test_drafting_through_a_real_model_server(draft, tmp_path):
    """So small a model seldom writes a rule. Its answer must still be read, tried and handed back."""
    with ModelServer(tmp_path) as server:
        done = draft("--endpoint", f"{server.url}/v1", "--model", MODEL, "--rounds", 2, "--max-tokens", 60)
    problems = re.findall(r"^Answer \d: .* problems: (\d+)", done.stderr, re.M)
    assert problems == ["0"] or len(problems) == 2, done.stderr
    if done.returncode == 0:
        assert parsing.rules_in(done.stdout, "The draft", None).declared
    else:
        assert (done.returncode, done.stdout, "No rule compiles" in done.stderr) == (2, "", True)
