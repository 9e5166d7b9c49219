"""Records in, conversations out. Internal to Offscript: import from `offscript` instead."""
