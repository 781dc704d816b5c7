"""For each line of stdin, serves the same requests and prints the CPU seconds of all threads."""

import sys
import time

import pytorch_growth as server

model = server.build_model()
shapes = list(server.random_shapes(int(sys.argv[1])))
for _ in sys.stdin:
    started = time.process_time()
    for shape in shapes:
        server.serve(model, shape)
    print(time.process_time() - started, flush=True)
