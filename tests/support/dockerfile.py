"""The Dockerfile's instructions, for running them without a container engine."""

import json

from tests.support.processes import ROOT


def instructions():
    lines = (ROOT / "Dockerfile").read_text().replace("\\\n", "").splitlines()
    return [line.split(maxsplit=1) for line in lines if line and not line.startswith("#")]


def last(kind):
    """The command of the last such instruction."""
    value = [value for name, value in instructions() if name == kind][-1]
    return json.loads(value[value.index("[") :])
