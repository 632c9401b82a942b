"""Adds regions and operators to a synthetic recording. Times are in milliseconds."""

from perflat.probes.transport import text_pieces
from perflat.recording import tables
from perflat.recording.events import EVENTS, OPERATORS, TEXT_PIECES, Event, OperatorKind
from tests.synthetic import MAIN, Synthetic, ns


class Marked(Synthetic):
    def text(self, text):
        pieces = text_pieces(text)
        for text_id, letters, length, piece, _ in pieces:
            self._intern(TEXT_PIECES, id=text_id, text=tuple(letters.ljust(53)), length=length, piece=piece)
        return pieces[0][0] if text else 0

    def event(self, kind, time, subject=0, link=0, name="", tid=MAIN):
        self.add(EVENTS, time_ns=ns(time), subject=subject, link=link, name=self.text(name), tid=tid, kind=kind)

    def region(self, name, start, end, tid=MAIN, flops=0):
        """A time of None leaves that mark out."""
        for kind, time in ((Event.BEGIN, start), (Event.END, end)):
            if time is not None:
                self.event(kind, time, 0, flops, name, tid)

    def task_region(self, name, start, end, inside=0, tid=MAIN, flops=0):
        """A region in an event loop. Returns the call's id."""
        call = len(self.rows.get(EVENTS, [])) + 1
        self.event(Event.BEGIN_IN_LOOP, start, call, inside, name, tid)
        if end is not None:
            self.event(Event.END_IN_LOOP, end, call, flops, tid=tid)
        return call

    def operator(self, name, start, end, kind=OperatorKind.OPERATOR, node="", shapes="", tid=MAIN, **figures):
        texts = {"name": self.text(name), "node": self.text(node), "shapes": self.text(shapes)}
        self.add(OPERATORS, start_ns=ns(start), end_ns=ns(end), tid=tid, kind=kind, **texts, **figures)

    def instruction(self, symbol, code):
        """Give the bytes of the instruction that is sampled in a native function."""
        for row in self.rows[tables.LOCATIONS]:
            if self._names[row["name"]] == symbol:
                row["instruction"] = tuple(bytes.fromhex(code).ljust(16, b"\0"))


def by(rows, key):
    return {row[key]: row for row in (rows if isinstance(rows, list) else rows.to_dict("records"))}
