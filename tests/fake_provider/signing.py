"""Signatures that the server can tell from forged, altered or misplaced ones."""

import base64
import hashlib
import json
import random
import string

# Not the global generator, which tests seed: ids would repeat.
_random = random.SystemRandom()


def token(length):
    return "".join(_random.choices(string.ascii_letters + string.digits, k=length))


def digest(*values):
    return hashlib.sha256(json.dumps(values).encode()).hexdigest()[:24]


def sign(subject):
    """A fresh signature. Like the real ones it is valid base64, with characters that ids forbid."""
    nonce = token(12)
    return base64.b64encode(b"\xfb\xff\xbf" + (nonce + digest(nonce, subject)).encode()).decode()


def verify(signature, subject):
    try:
        data = base64.b64decode(signature, validate=True)[3:].decode()
    except ValueError:
        return False
    return data[12:] == digest(data[:12], subject)


def sign_thinking(thinking, prefix):
    """Two halves, since altered text and an altered conversation are different errors."""
    return digest(thinking) + digest(prefix)
