import base64
import os
import shutil
import subprocess
import sys
from itertools import takewhile

import pytest

from tests.support import dockerfile
from tests.support.offscript import environment
from tests.support.processes import ROOT
from tests.support.stubs import answering

SIGN_IN_TO_MSK = """
from offscript_consumers.sources.kafka.connection import AmazonIam
print(AmazonIam("eu-west-1").token())
"""
ASSUMED_ROLE = b"""<AssumeRoleWithWebIdentityResponse><AssumeRoleWithWebIdentityResult><Credentials>
<AccessKeyId>ASIATEST</AccessKeyId><SecretAccessKey>secret</SecretAccessKey>
<SessionToken>session</SessionToken><Expiration>2999-01-01T00:00:00Z</Expiration>
</Credentials></AssumeRoleWithWebIdentityResult></AssumeRoleWithWebIdentityResponse>"""


def variables(steps, prefix):
    pairs = (pair.split("=") for name, value in steps if name == "ENV" for pair in value.split())
    return {key: os.path.expandvars(value.replace("/opt/offscript", str(prefix))) for key, value in pairs}


def test_the_image_is_multi_stage_and_not_root_and_its_context_has_what_it_copies():
    steps = dockerfile.instructions()
    assert [name for name, _ in steps].count("FROM") == 2
    assert int(dict(steps)["USER"]) > 0
    copied = {
        source
        for name, value in steps
        if name == "COPY" and "--from" not in value
        for source in value.split()[:-1]
    }
    assert copied == {line[1:] for line in (ROOT / ".dockerignore").read_text().split() if line[0] == "!"}


@pytest.mark.slow
def test_the_build_stage_s_steps_give_an_installation_that_needs_no_network(tmp_path):
    steps, prefix, source = dockerfile.instructions()[1:], tmp_path / "opt", tmp_path / "src"
    build = list(takewhile(lambda step: step[0] != "FROM", steps))
    outside = {
        name: value for name, value in environment().items() if name not in ("PYTHONPATH", "HF_HUB_CACHE")
    }
    outside["PATH"] = f"{sys.base_prefix}/bin:{outside['PATH']}"
    source.mkdir()
    for name, value in build:
        if name == "COPY":
            for part in value.split()[:-1]:
                (shutil.copytree if (ROOT / part).is_dir() else shutil.copy)(ROOT / part, source / part)
        elif name == "RUN":
            command = value.replace("/opt/offscript", str(prefix))
            subprocess.run(
                command, shell=True, cwd=source, env=outside | variables(build, prefix), check=True
            )
    shutil.rmtree(source)

    # As on EKS: a role, a token in a file, and no key. The AWS SDK may ask only the mock.
    (tmp_path / "token").write_text("from-the-service-account")
    with answering(lambda *_: (200, ASSUMED_ROLE)) as url:
        eks = {
            "AWS_ROLE_ARN": "arn:aws:iam::111122223333:role/offscript",
            "AWS_WEB_IDENTITY_TOKEN_FILE": str(tmp_path / "token"),
            "AWS_ENDPOINT_URL": url,
            "AWS_EC2_METADATA_DISABLED": "true",
            "HOME": str(tmp_path),
        }
        token = subprocess.check_output([prefix / "venv/bin/python", "-c", SIGN_IN_TO_MSK], env=eks)
    signed = base64.urlsafe_b64decode(token.strip() + b"==").decode()
    assert "Action=kafka-cluster%3AConnect" in signed
    assert "Credential=ASIATEST%2F" in signed

    def run(*arguments):
        inside = outside | variables(steps[len(build) :], prefix)
        command = [*dockerfile.last("ENTRYPOINT"), *arguments]
        return subprocess.run(command, cwd=tmp_path, env=inside, capture_output=True, text=True)

    assert "ALERT FIRING" in run("demo", "--exit", "--port", "0").stdout
    assert "--allow-unauthenticated" in run(*dockerfile.last("CMD")).stderr
