"""Starts the thread with which each worker stores the gateway's calls."""

import threading

from celery.signals import worker_ready

from webapp.gateway.recorder import store_forever


@worker_ready.connect
def start_recording(**_: object) -> None:
    threading.Thread(target=store_forever, daemon=True).start()
