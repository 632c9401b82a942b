"""Writes request events into a synthetic recording. Times are in milliseconds."""

import contextlib
import io
import json
from itertools import count

from perflat.analysis.build import Analysis
from perflat.analysis.requests.latency import RequestProfile, profile_of
from perflat.analysis.requests.summary import PARTS
from perflat.analysis.requests.whole_run import RunRequests
from perflat.recording.events import TEXT_PIECES
from perflat.recording.request_events import REQUEST_EVENTS, Leaving, Outcome, Queue, RequestEvent
from perflat.report.terminal.requests import gather_requests, write_requests
from tests.synthetic import MAIN, Synthetic, ns

POOL_ID = 77


def followed_in(profile):
    return RequestProfile(profile, RunRequests(profile.recording, profile.threads, profile.dependencies.window))


def narrow_to_requests(profile, name=None, request_id=None, tail=None):
    followed = followed_in(profile)
    return profile_of(followed, followed.run.select(name, request_id, tail))


def document_of(analysis, name=None, request_id=None, tail=99):
    """What `perflat requests --format json` prints."""
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        write_requests(gather_requests(analysis, name, request_id, tail, "json"), "json")
    return json.loads(printed.getvalue())


def explain(run, name=None):
    return document_of(Analysis(run.recording()), name)


class Scenario(Synthetic):
    def __init__(self, wall_ms, **options):
        super().__init__(wall_ms, **options)
        self.numbers = count(1000)
        self._texts = {"": 0}

    def text(self, text):
        if text not in self._texts:
            self._texts[text] = len(self._texts)
            raw = text.encode()
            for piece, offset in enumerate(range(0, len(raw), 53)):
                part = raw[offset : offset + 53]
                letters = list(part.ljust(53, b"\0"))
                self.add(TEXT_PIECES, id=self._texts[text], text=letters, length=len(part), piece=piece, written=1)
        return self._texts[text]

    def event(self, kind, time, tid, request=0, first=0, second=0, detail=0):
        fields = {"request": request, "first": first, "second": second, "detail": detail}
        self.add(REQUEST_EVENTS, kind=kind, time_ns=ns(time), tid=tid, **fields)

    def begin(self, time, name="get", tid=MAIN):
        return Request(self, name, time, tid)

    def busy(self, tid, start, end):
        self.event(RequestEvent.WORKER_BUSY, start, tid, second=POOL_ID)
        self.event(RequestEvent.WORKER_IDLE, end, tid, second=POOL_ID)

    def followed(self):
        return followed_in(self.profile())

    def parts_ms(self):
        """For each request, its parts that are not zero."""
        rows = (self.followed().part_seconds * 1e3).round(6).tolist()
        return [{part: time for part, time in zip(PARTS, row, strict=True) if time} for row in rows]


class Request:
    """Its root strand is "root". Other strands are named as the test likes."""

    def __init__(self, scenario, name, time, tid):
        self.scenario, self.tid = scenario, tid
        self.id, self.name = next(scenario.numbers), scenario.text(name)
        self._event(RequestEvent.BEGIN, time, tid, self.name, scenario.text("root"))

    def _event(self, kind, time, tid, *fields):
        self.scenario.event(kind, time, self.tid if tid is None else tid, self.id, *fields)

    def post(self, time, queue, tid=None):
        ticket = next(self.scenario.numbers)
        self._event(RequestEvent.POST, time, tid, ticket, POOL_ID, queue)
        return ticket

    def enter(self, time, ticket=0, strand="root", tid=None):
        self._event(RequestEvent.ENTER, time, tid, ticket, self.scenario.text(strand))

    def leave(self, time, how=Leaving.FINISHED, site=(), tid=None):
        text = "".join(f"{name}\0/src/app.py\x001\x001\0" for name in reversed(site))
        self._event(RequestEvent.LEAVE, time, tid, 0, self.scenario.text(text), how)

    def job(self, ticket, tid, start, end, wakes=False):
        """Run in the pool. Returns the ticket that wakes the waiter."""
        self.scenario.busy(tid, start, end)
        self.enter(start, ticket, f"job {ticket}", tid)
        woken = self.post(end, Queue.WAKE, tid) if wakes else 0
        self.leave(end, tid=tid)
        return woken

    def end(self, time, outcome=Outcome.OK, error="", tid=None):
        self._event(RequestEvent.END, time, tid, self.name, self.scenario.text(error), outcome)

    def through_pool(self, submitted, tid, start, end):
        """The rest of a request that waits for one job."""
        ticket = self.post(submitted, Queue.POOL)
        self.leave(submitted, Leaving.BLOCKED, ["client", "result"])
        self.enter(end, self.job(ticket, tid, start, end, wakes=True))
        self.end(end)
