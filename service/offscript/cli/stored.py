"""The service's database, for `compare`."""

from offscript.bootstrap import open_for_command as opened

__all__ = ["opened"]
