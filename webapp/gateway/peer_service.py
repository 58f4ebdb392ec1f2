"""A web process's side of `core.peers`: it reports its folder, and does what its peers ask."""

import logging
import queue
import socket
import threading
from contextlib import suppress

import redis

from webapp.core import disk_full, peers, routing_stamp, spool
from webapp.gateway import handover

logger = logging.getLogger(__name__)

_START_SECONDS = 2
_LISTEN_SECONDS = 0.1
_RECONNECT_SECONDS = 0.2


class PeerService:
    """Runs a thread that listens, one that stores calls when asked, and one that reports."""

    def __init__(self) -> None:
        self._stopping = threading.Event()
        self._tried_to_listen = threading.Event()
        self._questions_about_calls: queue.SimpleQueue[peers.Question] = queue.SimpleQueue()
        self._report_lock = threading.Lock()
        self._threads = [
            threading.Thread(target=work, daemon=True)
            for work in (self._listen, self._store_when_asked, self._keep_reporting)
        ]

    def start(self) -> None:
        """Return once the peers can reach this process, so that they miss none of its calls."""
        if not peers.are_possible():
            return
        for thread in self._threads:
            thread.start()
        self._tried_to_listen.wait(_START_SECONDS)

    def stop(self) -> None:
        """Stop the threads, hand over the calls that are left, and report those that remain."""
        if not peers.are_possible():
            return
        self._stopping.set()
        for thread in self._threads:
            thread.join(_START_SECONDS)

        files = spool.waiting()
        handed_over = handover.offer(files)
        with suppress(redis.RedisError):
            self._report(overdue_calls=spool.count_calls(files[handed_over:]))

    def _listen(self) -> None:
        is_away = False
        while not self._stopping.is_set():
            try:
                with peers.client().pubsub() as subscription:
                    self._subscribe(subscription)
                    is_away = False
                    self._answer_questions(subscription)
            except Exception as error:  # The thread must outlive anything.
                if not is_away:
                    logger.warning("Other web processes cannot reach this one: %r", error)
                is_away = True
                self._tried_to_listen.set()
                self._stopping.wait(_RECONNECT_SECONDS)

    def _subscribe(self, subscription: redis.client.PubSub) -> None:
        subscription.subscribe(peers.key(peers.own_folder()))
        # The first message confirms the subscription.
        subscription.get_message(timeout=_START_SECONDS)
        self._report()
        # A change may have been announced while this process was not listening.
        routing_stamp.mark_changed_here()
        self._tried_to_listen.set()

    def _answer_questions(self, subscription: redis.client.PubSub) -> None:
        while not self._stopping.is_set():
            message = subscription.get_message(timeout=_LISTEN_SECONDS)
            if message and message["type"] == "message":
                self._answer(peers.Question.model_validate_json(message["data"]))
            # If Redis has vanished without closing the connection, only a write shows that.
            subscription.check_health()

    def _answer(self, question: peers.Question) -> None:
        match question.topic:
            case "calls":
                # This takes a while, and a change of routing must not wait behind it.
                self._questions_about_calls.put(question)
                return
            case "routing":
                # The next call sees the stamp, and waits for the new routing.
                routing_stamp.mark_changed_here()
            case "dismiss":
                disk_full.dismiss_lost_calls_here()
                self._report()
        peers.answer([question])

    def _store_when_asked(self) -> None:
        """Answer together all the questions that have come since the last answer."""
        waiting = self._questions_about_calls
        while not self._stopping.is_set():
            try:
                questions = [waiting.get(timeout=_LISTEN_SECONDS)]
            except queue.Empty:
                continue
            while not waiting.empty():
                questions.append(waiting.get())
            with suppress(OSError):
                spool.wait_for_calls_here()
            peers.answer(questions)

    def _keep_reporting(self) -> None:
        while not self._stopping.wait(peers.REPORT_SECONDS):
            with suppress(redis.RedisError, OSError):
                self._report()
                gone = [report for report in peers.reports() if report.is_gone]
                peers.forget([report for report in gone if not report.has_calls])
                handover.adopt()

    def _report(self, overdue_calls: int | None = None) -> None:
        # Without the lock, a report from before a dismissal could replace the one after it.
        with self._report_lock:
            disk = disk_full.own_disk_state()
            report = peers.FolderReport(
                folder=peers.own_folder(),
                host=socket.gethostname(),
                is_full=disk.is_full,
                held_calls=disk.held_calls,
                lost_calls=disk.lost_calls,
                overdue_calls=spool.overdue_calls() if overdue_calls is None else overdue_calls,
                backlog_seconds=spool.backlog_seconds(),
            )
            peers.publish_report(report)
