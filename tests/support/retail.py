"""A model-written shop agent that is as untidy as real ones, and two ways to skip its identity check.

Either of two tools identifies the customer. That look-up fails now and then, and so do other calls.
"""

import json
import random
from dataclasses import replace

from offscript import Conversation, Turn

IDENTIFYING = ("find_user_by_email", "find_user_by_name")
NOT_FOUND = "Error: user not found"
ITEMS = ("kettle", "desk lamp", "backpack", "keyboard", "yoga mat", "camera", "blender")
# Each request, with its tool and the words for its success.
REQUESTS = (
    ("cancel", "cancel_order", "Your order has been cancelled."),
    ("return", "return_items", "The return has been requested."),
    ("exchange", "exchange_items", "The exchange has been requested."),
    ("redirect", "change_address", "The address has been updated."),
)


def _call(tool, result, **arguments):
    return Turn("tool_call", tool, arguments, result if isinstance(result, str) else json.dumps(result))


def _identification(rng, user, by_email):
    def attempt(is_email, result):
        number = rng.randrange(10_000, 99_999)
        if is_email:
            email = f"buyer{number}@example.com"
            return [Turn("user", f"My email is {email}"), _call(IDENTIFYING[0], result, email=email)]
        name = rng.choice(["Ada Moss", "Ivo Lund", "Mei Tan", "Omar Haddad"])
        return [Turn("user", f"I am {name}, zip {number}"), _call(IDENTIFYING[1], result, name=name)]

    turns = [Turn("agent", "To verify you, may I have your email, or your name and zip code?")]
    if rng.random() < 0.2:
        turns += attempt(rng.random() < by_email, NOT_FOUND)
        turns.append(Turn("agent", "I could not find an account with that. Could you try other details?"))
    return turns + attempt(rng.random() < by_email, {"user_id": user})


def conversation(number, by_email=0.5):
    rng = random.Random(number)
    pick, item, (verb, tool, done) = rng.choice, rng.choice(ITEMS), rng.choice(REQUESTS)
    user, order = f"user_{rng.randrange(1000, 9999)}", f"W{rng.randrange(10**6, 10**7)}"
    opening = pick(["Hi, I want to {} the {} in order {}.", "Can you {} my {}? The order is {}."])
    turns = [Turn("user", f"{opening.format(verb, item, order)} I am {user}.")]
    turns += _identification(rng, user, by_email)
    look_ups = [_call("get_order", {"order_id": order, "item": item}, order_id=order)]
    if rng.random() < 0.15:
        look_ups.insert(0, _call("get_order", "Error: order not found", order_id=order[1:]))
    elif rng.random() < 0.1:
        look_ups *= 2
    for chance, other in ((0.8, "get_user"), (0.7, "get_product"), (0.3, "list_stock")):
        if rng.random() < chance:
            place = 0 if rng.random() < 0.85 else len(look_ups)
            look_ups.insert(place, _call(other, {"user_id": user, "item": item}, item=item))
    turns += [*look_ups, Turn("agent", f"I found the {item}. Shall I {verb} it?")]
    if rng.random() < 0.15:
        turns += [Turn("user", "No, leave it for now."), Turn("agent", "I have left it. Anything else?")]
    else:
        turns.append(Turn("user", pick(["Yes, please.", "Yes, go ahead.", "Sure, do that."])))
        if rng.random() < 0.12:
            turns.append(_call(tool, "Error: the order is locked", order_id=order))
            turns.append(Turn("agent", "I am sorry, that did not work, as the order is locked."))
        else:
            turns += [
                _call(tool, {"order_id": order}, order_id=order),
                Turn("agent", f"{done} Anything else?"),
            ]
    turns += [Turn("user", "That's all, thanks."), Turn("agent", "Thank you for shopping with us.")]
    return Conversation(f"order-{number}", tuple(turns), "retail")


def conversations(start, count, by_email=0.5):
    return [conversation(number, by_email) for number in range(start, start + count)]


def unidentified(talk):
    """It still asks who the customer is, and looks nobody up."""
    last = max(number for number, turn in enumerate(talk.turns) if turn.text in IDENTIFYING)
    return replace(talk, turns=(*talk.turns[:2], talk.turns[last - 1], *talk.turns[last + 1 :]))


def despite_failure(talk):
    turns = (replace(turn, result=NOT_FOUND) if turn.text in IDENTIFYING else turn for turn in talk.turns)
    return replace(talk, turns=tuple(turns))
