"""Credentials and request signing for Bedrock, by botocore."""

import os
from functools import cached_property
from typing import Any

from ferrule.errors import AuthenticationError, FerruleError


def require_botocore() -> None:
    try:
        import botocore  # noqa: F401
    except ImportError:
        raise FerruleError(
            "Bedrock's signing and streams need botocore. Run `pip install '.[bedrock]'` in your Ferrule checkout."
        ) from None


class Aws:
    def __init__(self, region: str | None, model: str) -> None:
        in_arn = model.split(":")[3] if model.startswith("arn:") and model.count(":") > 3 else None
        self._region = region or in_arn or os.getenv("AWS_REGION") or os.getenv("AWS_DEFAULT_REGION")

    @cached_property
    def _session(self) -> Any:
        require_botocore()
        from botocore.session import Session

        return Session()

    @cached_property
    def region(self) -> str:
        if region := self._region or self._session.get_config_variable("region"):
            return str(region)
        raise FerruleError('Bedrock needs a region. Set AWS_REGION, or pass extra={"region": "us-east-1"} to Model.')

    def sign(self, method: str, address: str, headers: dict[str, str], body: bytes) -> dict[str, str]:
        """May block, since expiring credentials are refreshed here."""
        session = self._session
        from botocore.auth import SigV4Auth
        from botocore.awsrequest import AWSRequest
        from botocore.exceptions import BotoCoreError, ClientError

        request = AWSRequest(method, address, headers, body)
        try:
            region, credentials = self.region, session.get_credentials()
            if credentials is None:
                raise AuthenticationError(
                    "No credentials for Bedrock. Set AWS_BEARER_TOKEN_BEDROCK, or configure AWS credentials."
                )
            SigV4Auth(credentials.get_frozen_credentials(), "bedrock", region).add_auth(request)
        except (BotoCoreError, ClientError) as error:
            raise AuthenticationError(f"The AWS credentials cannot be used: {error}") from None
        return dict(request.headers)
