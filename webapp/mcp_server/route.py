"""The route /mcp. It checks the key, and hands the request to the `mcp` library."""

from collections.abc import Awaitable, Callable

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from webapp.projects import models
from webapp.projects.starlette_routes import Refusal, authenticate


def _load_server() -> Callable[[Scope, Receive, Send], Awaitable[None]]:
    # The library takes most of a second to import, and many processes are never asked.
    from webapp.mcp_server.server import answer

    return answer


class McpEndpoint:
    """Answers each request by itself, with no session, so that any web process can take it."""

    def __init__(self) -> None:
        # Django would answer the other two with 404, which a client takes for a lost session.
        self.routes = [Route("/mcp", self, methods=["GET", "POST", "DELETE"])]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        try:
            request.state.key = await authenticate(request, models.Scope.READ, models.Scope.ADMIN)
        except Refusal as refusal:
            headers = refusal.headers
            if refusal.status == 401:
                headers = {"WWW-Authenticate": "Bearer"}
            response = JSONResponse({"error": str(refusal)}, refusal.status, headers)
            await response(scope, receive, send)
            return

        if request.method != "POST":
            error = {"error": "This server has no streams or sessions, and takes only POST."}
            await JSONResponse(error, 405, {"Allow": "POST"})(scope, receive, send)
            return

        answer = await run_in_threadpool(_load_server)
        await answer(scope, receive, send)
