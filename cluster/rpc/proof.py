"""How the two ends of a call show that they hold one secret, without sending it.

As in HTTP's digest authentication, a worker answers a call that has no proof with a challenge.
The caller tries again with a nonce of its own, and an HMAC of both, the method, and who is calling
whom. The worker takes each nonce once. It proves itself second, with an HMAC of the same things
under another label, so a stranger who merely calls gets nothing to test guesses against.
"""

import hmac
import json
import secrets
import time
import urllib.parse
from collections.abc import Mapping

from ringleader.cluster.config.settings import Settings
from ringleader.core.errors import UnauthenticatedError

CHALLENGE = "ringleader-challenge"
NONCE = "ringleader-nonce"
PROOF = "ringleader-proof"
# Present if its sender has a token, and absent if it has only its user's secret.
HAS_TOKEN = "ringleader-has-token"
# The proof of a worker that has no secret.
NONE = "none"

# A challenge lasts for one or two such periods, which bounds the nonces to be remembered.
_PERIOD_SECONDS = 60


def sign(secret: str, role: str, method: str, headers: Mapping[str, str]) -> str:
    """Return the proof of the "caller" or the "worker" for one call."""
    covered = {k: v for k, v in headers.items() if k.startswith("ringleader-") and k != PROOF}
    message = json.dumps([role, method, covered], sort_keys=True)
    return hmac.digest(secret.encode(), message.encode(), "sha256").hex()


def same(one: str, other: str) -> bool:
    """Compare in constant time."""
    return hmac.compare_digest(one.encode(), other.encode())


class Challenge(UnauthenticatedError):
    """The caller is to try again, with a proof that covers the challenge in `metadata`."""

    def __init__(self, value: str, has_token: bool) -> None:
        super().__init__("no proof of the token for a current challenge")
        self.metadata = ((CHALLENGE, value), *([(HAS_TOKEN, "1")] if has_token else []))


class Verifier:
    """Checks callers' proofs for a listener."""

    def __init__(self, settings: Settings) -> None:
        self._secret = settings.required_secret
        self._has_token = bool(settings.token)
        self._challenges: dict[int, str] = {}
        self._spent: dict[str, set[str]] = {}

    def check(self, method: str, headers: Mapping[str, str]) -> str:
        """Raise unless the caller has the secret, and return our own proof."""
        if not self._secret:
            return NONE
        if NONCE not in headers:
            self._check_bearer(headers.get("authorization", ""))
            return NONE
        if self._has_token and HAS_TOKEN not in headers:
            raise self._refusal(had_token=False)
        current = self._current_challenge()
        if (spent := self._spent.get(headers.get(CHALLENGE, ""))) is None:
            raise Challenge(current, self._has_token)
        if not same(headers.get(PROOF, ""), sign(self._secret, "caller", method, headers)):
            raise self._refusal(had_token=HAS_TOKEN in headers)
        if headers[NONCE] in spent:
            raise UnauthenticatedError("this proof of the token has been used before")
        spent.add(headers[NONCE])
        return sign(self._secret, "worker", method, headers)

    def _current_challenge(self) -> str:
        period = int(time.monotonic() // _PERIOD_SECONDS)
        if period not in self._challenges:
            self._challenges = {p: c for p, c in self._challenges.items() if p == period - 1}
            self._challenges[period] = secrets.token_hex(16)
            self._spent = {c: self._spent.get(c, set()) for c in self._challenges.values()}
        return self._challenges[period]

    def _check_bearer(self, header: str) -> None:
        """Tools such as grpcurl send the token itself, percent-encoded if it is not ASCII."""
        scheme, _, shown = header.partition(" ")
        forms = shown, urllib.parse.unquote(shown).strip()
        if scheme != "Bearer" or not any(same(each, self._secret) for each in forms):
            raise self._refusal(had_token=bool(header))

    def _refusal(self, *, had_token: bool) -> UnauthenticatedError:
        remedy = "pass token= or set RINGLEADER_TOKEN"
        if not self._has_token:
            remedy = (
                "this worker was given none, so it admits only those who share its user's "
                "~/.ringleader/secret; set the same RINGLEADER_TOKEN for both"
            )
        return UnauthenticatedError(f"{'wrong' if had_token else 'no'} token: {remedy}")
