"""Bearer tokens for managed Kafka."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field

from kafka.net.sasl.oauth import AbstractTokenProvider

from offscript_consumers.errors import OffscriptError, Unavailable

REQUEST_SECONDS = 5


@dataclass
class ClientCredentials(AbstractTokenProvider):  # type: ignore[misc]
    """OAuth's client credentials grant, as Confluent Cloud, Aiven and Strimzi take it."""

    url: str
    client_id: str
    secret: str = field(repr=False)
    scope: str | None
    sasl_extensions: Mapping[str, str]
    _token: str = field(default="", repr=False)
    _renew_at: float = 0.0

    def token(self) -> str:
        import requests

        if time.monotonic() >= self._renew_at:
            client = self.client_id, self.secret
            form = {"grant_type": "client_credentials", "scope": self.scope}
            try:
                answer = requests.post(self.url, form, auth=client, timeout=REQUEST_SECONDS)
                answer.raise_for_status()
                grant = answer.json()
                self._token, seconds = grant["access_token"], float(grant.get("expires_in", 60))
            except (requests.RequestException, LookupError, TypeError, ValueError) as error:
                refusal = getattr(error, "response", None)
                cause = type(error).__name__ if refusal is None else f"it answered {refusal.status_code}"
                raise Unavailable(f"Cannot get a token for Kafka from {self.url} ({cause}).") from None
            self._renew_at = time.monotonic() + seconds / 2
        return self._token

    def extensions(self) -> Mapping[str, str]:
        return self.sasl_extensions


@dataclass
class AmazonIam(AbstractTokenProvider):  # type: ignore[misc]
    """A token for Amazon MSK, signed with the credentials that the AWS SDK finds."""

    region: str

    def token(self) -> str:
        try:
            from aws_msk_iam_sasl_signer import MSKAuthTokenProvider
        except ImportError:
            advice = "run pip install '.[msk]' in Offscript's folder"
            raise OffscriptError(f"kafka_aws_region needs the msk extra: {advice}.") from None
        try:
            return str(MSKAuthTokenProvider.generate_auth_token(self.region)[0])
        # The signer raises the SDK's many error types, and others when it finds no credentials.
        except Exception as error:
            cause = type(error).__name__
            raise Unavailable(f"Cannot sign in to MSK ({cause}): check the AWS credentials.") from None
