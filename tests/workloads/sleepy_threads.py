"""Many threads that each wake once a second. Usage: sleepy_threads.py COUNT"""

import json
import sys
import threading
import time

count = int(sys.argv[1])


def doze(number):
    time.sleep(number / count)
    for _ in range(2):
        time.sleep(1)


threading.stack_size(256 << 10)
start = time.perf_counter()
threads = [threading.Thread(target=doze, args=(number,)) for number in range(count)]
for thread in threads:
    thread.start()
for thread in threads:
    thread.join()
print(json.dumps({"seconds": time.perf_counter() - start}))
