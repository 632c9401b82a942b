"""After Cython 3, a nogil loop takes the GIL after every call, to check for an exception.

Needs: cython (cythonize -i cykernel.pyx). Two threads run the checked loop; then the noexcept loop, 200 times as long.
Right result: the time of checked shows as taking and dropping the GIL, beneath run_checked.
"""

from concurrent.futures import ThreadPoolExecutor

import cykernel
from stopwatch import timed

pool = ThreadPoolExecutor(2)


def checked_job(n):
    return cykernel.run_checked(n)


def plain_job(n):
    return cykernel.run_plain(n)


def checked():
    list(pool.map(checked_job, [500_000] * 2))


def plain():
    list(pool.map(plain_job, [100_000_000] * 2))


for _ in range(2):
    timed("checked", checked)
    timed("plain", plain)
