"""Erases users, and spools calls as a web process does."""

import time
import uuid

from learning.types.json_values import dump_json
from tests.spans import chat
from webapp.core import spool
from webapp.core.storage.files import store
from webapp.privacy.models import Erasure


def erased(api, user):
    number = api.post("/erasures", {"user_id": user}).json()["id"]
    Erasure.perform(number)
    return api.get(f"/erasures/{number}").json()


def is_kept(upload):
    return store().exists(upload.file_name)


def spool_call(writer, project, text, session="", **request):
    """Add a call to a writer's file, which nobody can store until the writer lets go of it."""
    call = {"id": f"chatcmpl-{uuid.uuid4().hex}", "timestamp": time.time(), "candidate": "base"}
    header = {"project": project.pk, "session": session, "call": call}
    payload = {
        "request": {"model": "shop", "messages": chat(text), **request},
        "response": {"choices": [{"message": {"content": "Noted."}}]},
    }
    writer.append(dump_json(header) + b"\t" + dump_json(payload))
    assert spool.waiting()
    return call["id"]
