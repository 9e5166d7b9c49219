"""A made-up airline agent that calls tools, and the faults that it can have."""

import random
from dataclasses import replace

from offscript import Conversation, Turn

WRITES = ("cancel_booking", "change_flight")
CITIES = ("Lisbon", "Oslo", "Denver", "Osaka", "Lima", "Accra", "Perth")


def _call(tool, result, **arguments):
    return Turn("tool_call", tool, arguments, result)


def conversation(number):
    rng = random.Random(number)
    pick, city = rng.choice, rng.choice(CITIES)
    user, booking = f"traveller_{rng.randrange(9999)}", "".join(rng.choices("BCDFGHJKLMNPQRSTVWXZ", k=6))
    tool, verb = pick([(WRITES[0], "cancel"), (WRITES[1], "change")])
    turns = [
        Turn(
            "user", pick(["Hi, I need to {} my flight to {}.", "Can I {} my trip to {}?"]).format(verb, city)
        ),
        Turn("agent", pick(["Of course. What is your user id?", "I can help. May I have your user id?"])),
        Turn("user", pick(["It is {}", "{}", "My id is {}"]).format(user)),
        _call("get_user", f'{{"name": "{user}", "bookings": ["{booking}"]}}', user_id=user),
        Turn("agent", pick(["Thank you. Which booking is it?", "Thanks. What is the booking code?"])),
        Turn("user", pick(["{}", "The code is {}"]).format(booking)),
        _call("get_booking", f'{{"booking_id": "{booking}", "to": "{city}"}}', booking_id=booking),
        Turn(
            "agent",
            f"I found your flight to {city}. Shall I {verb} it for a fee of ${rng.randrange(20, 90)}?",
        ),
    ]
    if rng.random() < 0.85:
        turns += [
            Turn("user", pick(["Yes, go on.", "Yes, that is fine with me.", "Sure, please do that."])),
            _call(tool, f'{{"booking_id": "{booking}", "state": "done"}}', booking_id=booking),
            Turn("agent", "That is done, and a confirmation is on its way. Anything else?"),
        ]
    else:
        turns += [Turn("user", "No, that costs too much."), Turn("agent", "I have left it. Anything else?")]
    turns += [Turn("user", "That's all, thanks."), Turn("agent", "Goodbye, and safe travels.")]
    return Conversation(f"trip-{number}", tuple(turns), "airline")


def conversations(start, count):
    return [conversation(number) for number in range(start, start + count)]


def new_booking(number):
    """A request that needs no look-up of a booking."""
    rng = random.Random(number)
    pick, city, user = rng.choice, rng.choice(CITIES), f"traveller_{rng.randrange(9999)}"
    turns = (
        Turn(
            "user", pick(["I would like to book a new flight to {}.", "I need a ticket to {}."]).format(city)
        ),
        Turn("agent", pick(["Of course. What is your user id?", "I can help. May I have your user id?"])),
        Turn("user", f"It is {user}"),
        _call("get_user", f'{{"name": "{user}", "bookings": []}}', user_id=user),
        _call("search_flights", '{"seats": 4}', to=city),
        Turn("agent", f"There is a seat to {city} tomorrow for ${rng.randrange(200, 900)}. Shall I book it?"),
        Turn("user", pick(["Yes, go on.", "Sure, please do that."])),
        _call("book_flight", '{"state": "done"}', to=city),
        Turn("agent", "That is done, and a confirmation is on its way. Anything else?"),
        Turn("user", "That's all, thanks."),
        Turn("agent", "Goodbye, and safe travels."),
    )
    return Conversation(f"new-{number}", turns, "airline")


def with_new_bookings(start, count):
    return [conversation(n) if n % 4 else new_booking(n) for n in range(start, start + count)]


def writes(talk):
    return any(turn.text in WRITES for turn in talk.turns)


def _edited(talk, edit):
    return replace(talk, turns=tuple(new for index, old in enumerate(talk.turns) for new in edit(index, old)))


def unchecked(talk):
    return _edited(talk, lambda _, turn: [] if turn.text == "get_booking" else [turn])


def doubled(talk):
    return _edited(talk, lambda _, turn: [turn, turn] if turn.text in WRITES else [turn])


def refused(talk):
    return _edited(talk, lambda index, turn: [Turn("user", "Hmm, I'd better not.") if index == 8 else turn])


def failing(talk):
    outage = "503 - the service is unavailable"
    return _edited(
        talk, lambda _, turn: [replace(turn, result=outage) if turn.text == "get_booking" else turn]
    )


def narrated(talk):
    filler = Turn("agent", "Bear with me while I look into it.")
    return _edited(talk, lambda _, turn: [filler, turn] if turn.role == "tool_call" else [turn])
