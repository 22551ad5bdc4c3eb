"""The error of a plan's throughput before and after `observe`, for a function that the pilot may not run.

A Kafka job with an HTTP enrichment gets more than it can take, on a standalone cluster of 4 slots. It is
submitted and observed three times, and each plan has only what the observations before it taught. The second
runs in threads, so the third shows whether a call's cost was learnt through them. A hint allows four calls at
once, which keeps the job saturated, and so its throughput measured.
"""

import contextlib
import json
import os
import tempfile
import threading
import time
from http.server import ThreadingHTTPServer
from pathlib import Path

import following
import standalone
from broker import connector_jar, running_broker
from enrichment import CustomerService
from harness import python, saved_job

from keeping_up import JOBS, PARTITIONS, producing

RATE, START_SECONDS, WINDOW = 500, 20, "75s"


def main():
    with contextlib.ExitStack() as stack:
        own, *folders = (Path(stack.enter_context(tempfile.TemporaryDirectory())) for _ in range(3))
        os.environ.update(XDG_CACHE_HOME=str(own), XDG_DATA_HOME=str(own))
        service = ThreadingHTTPServer(("127.0.0.1", 0), CustomerService)
        threading.Thread(target=service.serve_forever, daemon=True).start()
        broker = stack.enter_context(running_broker(folders[0]))
        cluster = stack.enter_context(
            standalone.session_cluster(folders[1], 1, {"taskmanager.numberOfTaskSlots": 4})
        )
        stack.enter_context(cluster.supervised())
        broker.create("payments", PARTITIONS)
        broker.create("payments-results", 1)
        stack.enter_context(producing(broker, "payments", RATE))
        job = [JOBS, "enrichment", broker.servers, "payments", connector_jar().as_uri(), service.server_port]
        for turn in ("before", "after", "after a run in threads"):
            flags = ["--panda-slots=4", "--panda-hint=Enrich.max_parallelism=4"]
            running = following.submitted(cluster, *job, *flags, f"--panda-save={own / 'plan.json'}")
            observe = ["observe", f"http://127.0.0.1:{cluster.port}", f"--window={WINDOW}", "--json"]
            time.sleep(START_SECONDS)
            seen, plan = (
                json.loads(python("-m", "pyflink_panda", *observe).stdout),
                saved_job(own / "plan.json"),
            )
            both = plan["predicted"]["throughput"], seen["throughput"]["observed"]
            error = "only a bound" if plan["predicted"]["guessed"] else f"q-error {max(both) / min(both):.2f}"
            threads = max(line["threads"] for line in seen["operators"])
            print(
                f"{turn}: {plan['slots']} slots, {threads} threads, "
                f"predicted {both[0]:,.0f} records/s, measured {both[1]:,.0f} "
                f"(saturated: {seen['saturated']}), {error}",
                flush=True,
            )
            following.cancel(cluster, running)


if __name__ == "__main__":
    main()
