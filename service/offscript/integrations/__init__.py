"""Stop a tool call that breaks a declared rule, in the agent's own process. Each SDK has a submodule."""

from offscript.integrations.guard import Guard, Session

__all__ = ["Guard", "Session"]
