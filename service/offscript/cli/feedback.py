"""The `feedback` commands."""

from typer import Typer

feedback_commands = Typer(no_args_is_help=True, help="Say what is fine or wrong, and name steps.")
