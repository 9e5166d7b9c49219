"""A step's name holds only words that many of its dialogues share."""

import pytest

from offscript import Turn
from offscript.detector.steps import Vocabulary

NAMES = ["Kwame", "Ines", "Mei", "Tariq", "Olga"]


def name_of(texts, others=0):
    dialogues = [[Turn("agent", text)] for text in [*texts, *["Hello."] * others]]
    return Vocabulary(dialogues).shared(texts[0], range(len(texts)))


@pytest.mark.parametrize(
    ("said", "name"),
    [
        (
            "Thank you, {name} {name}. Your booking ZX-{n}Q is confirmed.",
            "Thank you, …. Your booking … is confirmed.",
        ),
        ("{name}, welcome to Fernhollow Clinic!", "…, welcome to Fernhollow Clinic!"),
        (
            "I've sent it to [email] for {name}'s visit at {n}:30.",
            "I've sent it to [email] for … visit at ….",
        ),
        ("谢谢{character}先生", "谢谢…先生"),
    ],
)
def test_what_belongs_to_one_customer_becomes_a_gap(said, name):
    texts = [said.format(name=NAMES[n % 5], n=n, character=chr(0x5000 + n)) for n in range(40)]
    assert name_of(texts) == name


def test_one_customer_s_reruns_do_not_make_their_name_common():
    assert name_of(["Sorry, Kwame, HAT136 is full."] * 4, others=60) == "Sorry, … is full."
