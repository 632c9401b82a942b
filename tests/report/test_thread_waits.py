"""`report --tid` on a thread whose waits earn no latency."""

from pytest import approx

from perflat.recording.tables import Reason
from tests.synthetic import MAIN, Synthetic


def test_a_blocked_thread_shows_its_stack(perflat):
    run = Synthetic(100)
    run.run(MAIN, 0, 100, ["main", "work:3"])
    run.thread(101)
    run.run(101, 0, 10, ["save", "prepare:7"], cpu=1)
    run.blocked(101, 11, ["save", "flush:9"], Reason.LOCK)
    run.thread(102)
    run.blocked(102, 1, ["update:20"], Reason.LOCK)
    run.write(perflat.folder / "perflat.data")

    text = perflat.run("report", "--tid", "102").stdout
    assert "update  app.py:20" in text and "[wait: lock]" in text
    assert "Nothing in the recording matches" not in text and "flush" not in text
    (wait,) = perflat.json("report", "--tid", "101")["waits"]
    assert wait["waiting_seconds"] == approx(0.090)
    assert [(frame["symbol"], frame["line"]) for frame in wait["stack"][:2]] == [("save", 1), ("flush", 9)]
    assert [row["tid"] for row in perflat.json("report", "--tid", "102", "--threads")["rows"]] == [102]
    assert "Nothing in the recording matches" in perflat.run("report", "--tid", "999").stdout
