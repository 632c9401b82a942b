import json
import textwrap

import pytest

QUICK = ["--num_runs=3", "--min_secs=0", "--warmup_min_secs=0", "--rounds=1"]


class Bench:
    """`perflat bench` with three runs a point. A later flag overrides these."""

    def __init__(self, perflat):
        self.perflat = perflat
        self.folder = perflat.folder

    def write(self, name, source):
        (self.folder / name).parent.mkdir(exist_ok=True)
        (self.folder / name).write_text(textwrap.dedent(source))

    def log(self):
        return (self.folder / "log").read_text().split()

    def run(self, *arguments, **options):
        return self.perflat.run("bench", *QUICK, *arguments, **options)

    def json(self, *arguments, **options):
        return json.loads(self.run("--format=json", *arguments, **options).stdout)

    def rows(self, *arguments, **options):
        return self.json(*arguments, **options)["rows"]

    def refusal(self, *arguments):
        return self.perflat.refusal("bench", *QUICK, *arguments)


@pytest.fixture
def bench(perflat):
    bench = Bench(perflat)
    bench.write("log.py", "def log(text):\n    with open('log', 'a') as file: print(text, file=file)")
    return bench
