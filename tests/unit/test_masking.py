import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from offscript_consumers.masking import _mask_once, mask, mask_escaped


@pytest.mark.parametrize(
    ("text", "masked"),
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
def test_personal_data_is_masked(text, masked):
    assert mask(text) == masked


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
    assert "7946" not in mask_escaped(text)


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
    assert (mask(text) == text) == (_mask_once(text) == text)
