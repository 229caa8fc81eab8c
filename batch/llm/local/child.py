"""The server process. It reads its settings from stdin, prints its address, and lives until stdin closes."""

import json
import os
import sys
import threading
from typing import Any

CONTEXT_TOKENS = 16_384
PROMPT_CACHE_MIB = 512
LOG_ERRORS_ONLY = 1


def _start(path: str, api_key: str, slots: int, reply_tokens: int) -> Any:
    # Threads that spin while they wait are three times slower once a worker's command competes for a core.
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")
    import xllamacpp

    params = xllamacpp.CommonParams()
    params.model.path = path
    params.hostnames = ["127.0.0.1"]
    params.port = 0
    params.api_keys = [api_key]
    params.ui = False
    params.endpoint_slots = False
    params.verbosity = LOG_ERRORS_ONLY
    params.use_jinja = True
    params.n_parallel = slots
    params.n_ctx = CONTEXT_TOKENS * slots
    params.n_predict = reply_tokens
    params.cache_ram_mib = PROMPT_CACHE_MIB
    params.sampling.temp = 0.0
    return xllamacpp.Server(params)


def _exit_with_parent() -> None:
    sys.stdin.read()
    # An orderly shutdown would wait for replies that nobody will read.
    os._exit(0)


def main() -> None:
    settings = json.loads(sys.stdin.readline())
    # The parent reads one line, so whatever llama.cpp prints must go to the log.
    with os.fdopen(os.dup(1), "w") as parent:
        os.dup2(2, 1)
        watcher = threading.Thread(target=_exit_with_parent, daemon=True)
        watcher.start()
        try:
            server = _start(**settings)
        except Exception as error:
            print(error, file=sys.stderr, flush=True)
            os._exit(1)
        print(server.listening_address, file=parent)
    watcher.join()


if __name__ == "__main__":
    main()
