"""From scores and violations to windows, alerts and incidents. Pure."""
