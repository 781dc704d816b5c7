"""Starts llama-server on the simulator, and talks to it on loopback."""

import http.client
import json
import re
import subprocess
from contextlib import closing

from launch import BUILD, DEPS, LIBRARY, ROOT, environment, program
from simulator import eventually

PATIENCE_SECONDS = 120


class LlamaServer:
    def __init__(self, log_path, *options, governed=True, **variables):
        preload = [LIBRARY] * governed + [program("libbooks.so")]
        env = environment(
            preload=":".join(map(str, preload)),
            CUDASIM_DIR=BUILD / "sim",
            LD_LIBRARY_PATH=f"{BUILD}/sim:{DEPS}/torch-old/packages/nvidia/cublas/lib",
            GGML_NO_BACKTRACE=1,
            **variables,
        )
        command = [ROOT / "tests/sim/run", DEPS / "llama-cpp/prefix/bin/llama-server"]
        command += ["--model", program("random.gguf"), "--host", "127.0.0.1", "--port", "0"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
        self.log_path = log_path
        with log_path.open("w") as log:
            self.process = subprocess.Popen([*command, *options], env=env, stderr=log, **pipes)

    @property
    def log(self):
        return self.log_path.read_text(errors="replace")

    def address(self):
        """None if the server ended without listening."""

        def listening():
            return re.search(r"server is listening on http://(\S+)\n", self.log)

        eventually(lambda: listening() or self.process.poll() is not None, PATIENCE_SECONDS)
        return listening() and listening()[1]

    def ask(self, path, body=None):
        address = self.address()
        assert address, self.log
        with closing(http.client.HTTPConnection(address, timeout=PATIENCE_SECONDS)) as connection:
            connection.request("POST" if body else "GET", path, body and json.dumps(body))
            response = connection.getresponse()
            assert response.status == 200, response.read()
            return json.load(response)

    def books(self):
        self.process.stdin.write(b"?")
        return json.loads(self.process.stdout.readline())

    def final_books(self):
        """For a server that is ending by itself."""
        return json.loads(self.process.communicate(timeout=PATIENCE_SECONDS)[0].splitlines()[-1])
