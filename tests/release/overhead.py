"""A conversion by path takes at most 2 ms longer from Python than from C.

The runs alternate and the minimum times are compared, so machine load affects both equally.
"""

import subprocess
import sys
import time

import netfold

program, model = sys.argv[1:]
from_c, from_python = [], []
with subprocess.Popen(
    [program, model, "timed.tflite"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
) as timer:
    for _ in range(200):
        timer.stdin.write(b"\n")
        from_c.append(float(timer.stdout.readline()))
        start = time.perf_counter()
        netfold.convert(model, "timed.tflite")
        from_python.append(time.perf_counter() - start)
c, python = min(from_c) * 1e3, min(from_python) * 1e3
print(f"a conversion takes {c:.2f} ms from C and {python:.2f} ms from Python")
sys.exit(python - c > 2)
