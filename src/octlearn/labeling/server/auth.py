"""Admits only the browser that was given the page's address."""

import re
import secrets

from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response

# Any port, since an SSH tunnel may change it.
_LOOPBACK_HOST = re.compile(r"(127\.0\.0\.1|localhost)(:\d+)?")


class TokenAuthenticator:
    """The token is in the URL, not in a cookie, which a browser would send to every port of this machine."""

    def __init__(self) -> None:
        self.token = secrets.token_urlsafe(24)
        # Other users can read a browser's command line, so that gets a token which works once.
        self.one_time_token = secrets.token_urlsafe(24)

    def intercept_request(self, request: Request) -> Response | None:
        """Return the response to a request that must not reach the routes, or None."""
        host = request.headers.get("host", "")
        if not _LOOPBACK_HOST.fullmatch(host) or request.headers.get("origin", f"http://{host}") != f"http://{host}":
            return PlainTextResponse("This page answers only to its own address.", 403)
        if self.one_time_token and _matches_secret(request.query_params.get("ticket", ""), self.one_time_token):
            self.one_time_token = ""
            return RedirectResponse(f"/?token={self.token}")
        if not _matches_secret(request.query_params.get("token", ""), self.token):
            return PlainTextResponse(
                "Open the whole address that the command printed. It changes with each start.", 403
            )
        return None


def _matches_secret(given: str, secret: str) -> bool:
    return secrets.compare_digest(given.encode(errors="replace"), secret.encode())
