"""Made-up accounts at the clouds."""

import json
from functools import cache

AWS_KEYS = ("AKIAFAKEFAKEFAKEFAKE", "fake-secret-0123456789")
VERTEX_TOKEN = "ya29.fake-token-0123456789"
DEPLOYMENTS = {"chat": "gpt-4o-mini", "prod": "gpt-6-luna"}


def aws(url):
    names = ("aws_access_key_id", "aws_secret_access_key")
    return {**dict(zip(names, AWS_KEYS, strict=True)), "aws_region_name": "us-east-1"}


def vertex(url):
    """A service account that gets its tokens from the server at this URL."""
    account = {
        "type": "service_account",
        "project_id": "tests",
        "client_email": "tests@example.invalid",
        "private_key": _private_key(),
        "token_uri": f"{url}/token",
    }
    place = {"vertex_project": "tests", "vertex_location": "global"}
    return {"vertex_credentials": json.dumps(account), **place}


@cache
def _private_key():
    from cryptography.hazmat.primitives import serialization as forms
    from cryptography.hazmat.primitives.asymmetric import rsa

    key = rsa.generate_private_key(65537, 2048)
    pem = key.private_bytes(forms.Encoding.PEM, forms.PrivateFormat.PKCS8, forms.NoEncryption())
    return pem.decode()
