"""How a call went, by its result. The results are model-written, after those of common SDKs."""

import json

import pytest

from offscript import Turn
from offscript.detector import outcome_of
from offscript.detector.calls import call_of, values_named
from offscript.references.embedding import checked
from offscript_consumers.masking import masked

LONG = [{"row": n, "mail": f"u{n}@example.org"} for n in range(500)]
RESULTS = {
    "failed": [
        *("Error: no such order", "KeyError: 'x'", "requests.exceptions.HTTPError: boom", "ERROR"),
        *("<tool_use_error>No file</tool_use_error>", "MCP error -32602: bad", "1 validation error: [...]"),
        *(
            "401 Unauthorized",
            "HTTP 500",
            "HTTP/1.1 429 Too Many Requests",
            "403 Client Error: x",
            "Not Found",
        ),
        *("Login failed", "Authentication failed.", "Access denied", "User not found", "Account is locked."),
        *("Incorrect PIN", "Could not verify the user", "Rate limit exceeded", "Password is incorrect"),
        *("Tool execution was not approved.", "Tool 'pay' timed out after 5 seconds.", "Failed to log in"),
        *("An error occurred while parsing tool arguments.", "pay is not a valid tool, try one of [a]."),
        *('[false, "locked"]', "(False, {})", '"{\\"success\\": false}"', "Result(success=False, code=3)"),
        "meta=None content=[TextContent(type='text', text='x')] isError=True",
        '{"error": "timed out", "trace": "cut of',
        {"user": "jo", "error": {"code": 7}},
        {"errors": [{"message": "x"}], "data": None},
        {"code": 401, "message": "x"},
        {"status": 404},
        {"success": "false"},
        {"exit_code": 1},
        {"detail": "Not authenticated"},
        {"statusCode": 200, "body": '{"ok": false}'},
        {"content": [{"type": "text", "text": "Error: locked"}], "isError": False},
        {"rows": LONG, "success": False},
        {"success": False, "phone": 2025550147, "pin": 1234},
        json.dumps({"content": [{"type": "text", "text": "x" * 5_000}], "isError": True}),
    ],
    "no": [
        *("false", "FALSE", '"false"', "No.", "(True, False)"),
        {"success": True, "verified": False},
        {"isAuthenticated": False, "attempts_left": 2},
        {"identity_verified": False},
        {"status": "denied"},
        {"result": False},
        {"data": {"valid": False}},
    ],
    "succeeded": [
        *("", "null", "None", "[]", "0", "404", "500.0", "(True, 0)", "[false, true]", "200 OK"),
        *("404 items found", "No errors found", "Errors: 0", "Error count: 0", "0 failed, 3 sent"),
        *("3 sent, 0 failed", "Logged in after 2 failed attempts", "Logged in. Last attempt failed."),
        *("Refunds are denied after 30 days.", "No checks failed.", "Notes saved", "Erroll Smith"),
        {"error": "", "errors": None, "error_code": "OK"},
        {"success": True, "error": "slow"},
        {"user": "jo", "email_verified": False},
        {"blocked": False},
        {"status": "cancelled"},
        {"code": 404, "city": "Atlanta"},
        {"data": {"rows": [{"error": "x"}]}},
        {"rows": LONG},
    ],
}


@pytest.mark.parametrize(
    ("result", "outcome"),
    [(result, outcome) for outcome, own in RESULTS.items() for result in own],
    ids=lambda value: str(value)[:40],
)
def test_a_result_reads_alike_as_it_came_and_masked(result, outcome):
    read = checked([{"turns": [{"role": "tool_call", "text": "login", "result": result}]}])
    assert [outcome_of(own.turns[0]) for own in read + masked(read)] == [outcome] * 2


@pytest.mark.parametrize(("tool", "outcome"), [("getPayment", "succeeded"), ("charge", "failed")])
def test_the_record_of_a_failed_payment_is_no_failure_of_the_look_up(tool, outcome):
    assert outcome_of(Turn("tool_call", tool, {}, '{"payment_id": 7, "status": "failed"}')) == outcome


@pytest.mark.parametrize(
    ("one", "other", "is_same"),
    [
        (100, 100.0, True),
        ("100.50", 100.5, True),
        ({"a": [1.0], "b": 2}, {"b": "2", "a": [1]}, True),
        ("007", 7, False),
        (100, 10, False),
        (["a,b"], ["a", "b"], False),
        ("x" * 5_000, "x" * 5_000, True),
        ("x" * 5_000 + "a", "x" * 5_000 + "b", False),
        (LONG, LONG, True),
        (LONG, [*LONG[:-1], {}], False),
    ],
    ids=lambda value: str(value)[:20],
)
def test_values_compare_alike_when_they_are_nested_cut_or_masked(one, other, is_same):
    arguments = {"v": one}, {"input": {"note": "n" * 150, "v": other}}
    read = checked([{"turns": [{"role": "tool_call", "text": "f", "arguments": own} for own in arguments]}])
    for conversation in read + masked(read):
        first, second = (call_of(turn, 0, "neither").values_of("v") for turn in conversation.turns)
        assert len(first) == 1
        assert (first == second) == is_same


def test_the_shallowest_argument_of_a_name_counts_unless_a_path_is_given():
    arguments = {"id": 1, "order": {"id": 2}, "input": '{"items": [{"sku": "a"}, {"sku": "b"}]}'}
    assert [values_named(arguments, name) for name in ("id", "order.id", "sku", "x")] == [
        [1],
        [2],
        ["a", "b"],
        [],
    ]
