import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from offscript import Conversation, Turn
from offscript_consumers.conversation import without_tokens
from offscript_consumers.formats.values import parsed_result
from offscript_consumers.masking import _mask_once, mask, mask_arguments, mask_result, masked


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Write to ann.o+x@mail.example.co.uk.", "Write to [email]."),
        ("Call +44 20 7946 0958 or (555) 010-9999!", "Call [phone] or [phone]!"),
        ("電話は090-1234-5678です", "電話は[phone]です"),
        ("It is 4111 1111 1111 1111 12 27.", "It is [card] 12 27."),
        ("+44-20-7946-0958", "[phone]"),
        ("+44\u00a020\u00a07946\u00a00958, 020\u20117946\u20110958", "[phone], [phone]"),
        ("4111\u202f1111\u202f1111\u202f1111", "[card]"),
        ("It is 2025550147, or 447911123456", "It is [phone], or [phone]"),
        ("About order 5, my phone is 5550109999", "About order 5, my phone is [phone]"),
        ("3782-822463-10005", "[card]"),
        ("IBAN DE89 3704 0044 0532 0130 00, thanks", "IBAN [iban], thanks"),
        ("SSN 078-05-1120", "SSN [ssn]"),
        ("from 192.0.2.17.", "from [ip]."),
        ("key sk-" + "a1" * 16, "key [secret]"),
    ],
)
def test_personal_data_is_masked(text, expected):
    assert mask(text) == expected


@pytest.mark.parametrize(
    "text",
    [
        "Order 358821 costs £1,250.00",
        "FH-48213 on 2026-03-02 14:30",
        "14.03.1986 at 9:30",
        "HAT136, version 1.4.0",
        "Exchange items 6469567736 4983901480 and 1151293680",
        '{"9612497925": {"productId": "6086499569"}}',
        "At 1770000000, 1770000000.25 or 1770000000009",
    ],
)
def test_ordinary_numbers_stay(text):
    assert mask(text) == text


@pytest.mark.parametrize("layers", [1, 2])
@pytest.mark.parametrize("secret", ["+44 20 7946 0958", "020\u00a07946\u00a00958", "7946.zoë@example.com"])
def test_json_s_escapes_hide_nothing(secret, layers):
    text = f"Reach me here:\n{secret}"
    for _ in range(layers):
        text = json.dumps({"log": text})
    assert "7946" not in mask(text)


@given(st.lists(st.sampled_from(["4111", "1111", "555", "7", " ", "-", ".", "+", "(", "@", "a", "DE89"])))
def test_masking_twice_equals_masking_once(pieces):
    once = mask("".join(pieces))
    assert mask(once) == once


@given(
    st.lists(
        st.sampled_from(["4111", "1", "55", " ", "-", ".", "(", "@", "a.b", "DE89", "ABCD", "sk-", "x" * 9])
    )
)
def test_the_quick_look_never_passes_over_what_a_rule_would_mask(pieces):
    text = "".join(pieces)
    assert (mask(text) == text) == (_mask_once(text, None) == text)


@pytest.mark.parametrize(
    ("text", "secret"),
    [
        ("my password is hunter2", "hunter2"),
        ("My password is sunshine, thanks", "sunshine"),
        ("my password is sunshine and my name is Jo", "sunshine"),
        ("The password is swordfish.", "swordfish"),
        ("my passphrase is blue horse staple.", "blue horse staple"),
        ("My password's Tr0ub4dor&3", "Tr0ub4dor&3"),
        ('my password is "open sesame" by the way', "open sesame"),
        ("my password is “open sesame”", "open sesame"),
        ("my password is `letmein`", "letmein"),
        ("My PIN is 4821.", "4821"),
        ("my pin number is 4 8 2 1", "4 8 2 1"),
        ("my PIN is four eight two one", "four eight two one"),
        ("My PIN is either 4821 or 4821", "4821"),
        ("PIN 4821 should work", "4821"),
        ("4821 is my PIN", "4821"),
        ("The CVV on my card is 737", "737"),
        ("The admin password I have is 12baisd, I think", "12baisd"),
        ("Your password has been changed to 'tulip'.", "tulip"),
        ("Please change my password to tulip", "tulip"),
        ("- **Password:** tulip\n- Name: Jo", "tulip"),
        ("The verification code is 492013", "492013"),
        ("Mi contraseña es girasol9", "girasol9"),
        ("curl -H 'Authorization: Basic am86c2VjcmV0' x", "Basic am86c2VjcmV0"),
        ("GET /orders?api_key=abcdef&page=2", "abcdef"),
        ("<user>jo</user><ns:Password>tulip</ns:Password>", "tulip"),
        ("{'token': b'tulip'}", "tulip"),
        ('{"password": "]tulip"}', "]tulip"),
        ("postgres://jo:tulip@db/shop", "tulip"),
        ('{"user": "jo", "password": "cut of', "cut of"),
        ("Login(user='jo', password='it is \"x\"')", 'it is "x"'),
    ],
)
def test_a_secret_is_known_by_the_words_around_it(text, secret):
    assert mask(text) == text.replace(secret, "[secret]")
    assert secret not in mask(json.dumps({"text": text}, ensure_ascii=False))


@pytest.mark.parametrize(
    "text",
    [
        "I forgot my password and can't log in.",
        "My password is not working, and my PIN is blocked.",
        "The password was unsuccessful. The password is incorrect.",
        "Please provide your password to continue with order 358821.",
        "A PIN is 4 digits long, and a password must be 12 characters.",
        "I need my password to confirm the booking.",
        "Right, and your PIN as well.",
        "Shipping is 4500, and my boarding pass is A17.",
        '{"prompt": "Enter your password: ", "max_tokens": 100, "token_type": "Bearer", "pinned": 1}',
        '{"first_token_ms": 120, "token_usage": {"total": 7}}',
        '{"password_valid": false, "password": null, "pin_attempts": 2, "secretary": "Jo"}',
    ],
)
def test_talk_about_secrets_stays(text):
    assert mask(text) == text


NAMES = ["password", "adminPassword", "admin_password_new", "PIN", "cvv", "api_key", "x-api-key", "apiKey"]
NAMES += ["authorization", "access_token", "refreshToken", "client_secret", "Set-Cookie", "otp", "newPin"]
WRITERS = [json.dumps, repr, lambda value: json.dumps(value, indent=1), lambda v: json.dumps(json.dumps(v))]


@pytest.mark.parametrize("write", WRITERS)
@pytest.mark.parametrize("secret", ["tulip", "tu\"li'p \\", 48213, ["tulip", 48213], {"new": "tulip"}])
def test_a_secret_is_masked_at_any_depth_and_the_rest_still_parses(write, secret):
    for name in NAMES:
        value = {"ok": False, "rows": [{name: secret, "user": "jo"}], "phone": 2025550147}
        for found in mask_arguments(value, b"key"), parsed_result(mask_result(write(value), b"key")):
            assert not any(
                part in without_tokens(str(found)) for part in ("tu", "lip", "li'", "48213", "0147")
            )
            assert (found["ok"], found["rows"][0]["user"]) == (False, "jo")


def test_a_listed_header_is_masked():
    headers = [{"name": "Authorization", "value": "tulip"}, {"name": "Accept", "value": "text"}]
    for found in mask_arguments(headers, b""), json.loads(mask_result(json.dumps(headers), b"")):
        assert [without_tokens(header["value"]) for header in found] == ["[secret]", "text"]


@pytest.mark.parametrize(
    ("name", "one", "other"),
    [("to", "a@b.org", "c@b.org"), ("card", 4111111111111111, 5555555555554444), ("pin", 1234, 1235)],
)
def test_a_token_is_equal_for_one_value_and_one_key_alone(name, one, other):
    token = mask_arguments({name: one}, b"key")
    assert token == mask_arguments({name: str(one)}, b"key") == mask_arguments(token, b"another")
    assert token == json.loads(mask_result(json.dumps({name: one}), b"key"))
    assert token not in (mask_arguments({name: other}, b"key"), mask_arguments({name: one}, b"another"))


def test_other_turns_give_a_secret_away():
    turns = (
        Turn("user", "Use welcome, please. Order 5512."),
        Turn("agent", "You're welcome. What is your PIN?"),
        Turn("user", "It's 4821."),
        Turn("tool_call", "set", {"password": "welcome", "token": "t-77x"}, "Saved t-77x"),
        Turn("agent", "I saved **t-77x** for order 5512."),
    )
    (found,) = masked([Conversation("c", turns)])
    assert [turn.text for turn in found.turns] == [
        "Use [secret], please. Order 5512.",
        "You're welcome. What is your PIN?",
        "It's [secret].",
        "set",
        "I saved **[secret]** for order 5512.",
    ]
    assert found.turns[3].result == f"Saved {found.turns[3].arguments['token']}"


@pytest.mark.parametrize(
    ("question", "answer"),
    [
        ("And the PIN too, please.", "4821"),
        ("When were you born?", "Wait, I remember my PIN now. Try 4821, it is 85% that one."),
    ],
)
def test_a_pin_is_masked_however_it_comes_up(question, answer):
    (found,) = masked([Conversation("c", (Turn("agent", question), Turn("user", answer)))])
    assert [turn.text for turn in found.turns] == [question, answer.replace("4821", "[secret]")]


def test_outside_a_database_a_token_says_nothing_of_its_value():
    one, other = masked(Conversation("c", (Turn("tool_call", "f", {"pin": pin}),)) for pin in (1, 2))
    assert one == other


PIECES = [
    "password",
    "my PIN",
    " is ",
    ":",
    "=",
    '"',
    "'",
    "\\",
    "{",
    "}",
    "[",
    "]",
    ",",
    " ",
    "ab1",
    "a@b.c",
    "7",
]


@given(st.lists(st.sampled_from(PIECES)), st.sampled_from([None, b"key"]))
def test_masking_secrets_twice_equals_masking_them_once(pieces, key):
    once = mask("".join(pieces), key)
    assert mask(once, key) == once
