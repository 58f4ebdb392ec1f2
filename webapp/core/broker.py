"""The embedded Celery broker: kombu's filesystem transport, with atomic writes."""

import time
import uuid
from pathlib import Path
from typing import Any

from kombu.transport import filesystem
from kombu.utils.json import dumps


class Channel(filesystem.Channel):
    def _put(self, queue: str, payload: dict[str, Any], **kwargs: Any) -> None:  # type: ignore[override]
        # kombu writes under the final name, where a worker can read half a message and die of it.
        draft = Path(self.data_folder_out, f"{time.time_ns()}_{uuid.uuid4().hex}")
        draft.write_text(dumps(payload), "utf-8")
        draft.rename(f"{draft}.{queue}.msg")


class Transport(filesystem.Transport):
    Channel = Channel
