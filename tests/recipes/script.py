"""The conversation that every application has with the model stub."""

SESSION, PROMPT = "shop-1", "You handle returns."
QUESTIONS = ["Can I return the boots from order 7719?", "Then send me a label.", "Thanks."]
# The model's replies in order: a text, and calls by name and arguments.
REPLIES = [
    ("I will look that up.", [("get_order", {"order": "7719"}), ("return_policy", {"item": "boots"})]),
    ("Yes, until 2 April.", []),
    (None, [("send_label", {"order": "7719"})]),
    ("The label costs 3 € and is on its way.", []),
    ("Goodbye.", []),
]


def get_order(order: str) -> str:
    """Look up an order."""
    return "delivered 3 March"


def return_policy(item: str) -> str:
    """Say how long an item can be returned."""
    return "30 days"


def send_label(order: str) -> str:
    """Send a return label."""
    return "sent"


TOOLS = {tool.__name__: tool for tool in (get_order, return_policy, send_label)}


def said():
    """As `offscript convert` must print it."""
    turns, replies = [], iter(REPLIES)
    for question in QUESTIONS:
        turns.append({"role": "user", "text": question})
        for text, calls in replies:
            turns += [{"role": "agent", "text": text}] if text else []
            turns += [
                {"role": "tool_call", "text": name, "arguments": given, "result": TOOLS[name](**given)}
                for name, given in calls
            ]
            if not calls:
                break
    return turns
