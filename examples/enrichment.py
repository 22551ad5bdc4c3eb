"""Looks each order's customer up in an HTTP service that takes 5 to 20 ms. Tuned by the decorator.

python examples/enrichment.py > enriched.txt
python examples/enrichment.py --no-auto-parallelism > enriched.txt
"""

import argparse
import json
import random
import sys
import threading
import time
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from pyflink.common import Types
from pyflink.datastream import MapFunction, StreamExecutionEnvironment

from pyflink_panda import auto_parallelism, hint


class CustomerService(BaseHTTPRequestHandler):
    """Stands in for the remote service."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        customer = int(self.path.rpartition("/")[2])
        time.sleep(random.Random(customer).uniform(0.005, 0.020))
        body = json.dumps({"tier": ["basic", "silver", "gold"][customer % 3]}).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def generate_orders(count: int) -> list[str]:
    rng = random.Random(1)
    return [json.dumps({"order": number, "customer": rng.randrange(5000)}) for number in range(count)]


@hint(pilot="live")  # It only reads, so PANDA may let it call the service while measuring it.
class Enrich(MapFunction):
    def __init__(self, port):
        self.port = port

    def open(self, runtime_context):
        self.service = HTTPConnection("127.0.0.1", self.port, timeout=60)

    def map(self, order):
        self.service.request("GET", f"/customers/{order['customer']}")
        return order | json.load(self.service.getresponse())

    def close(self):
        self.service.close()


@auto_parallelism
def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=8000)
    records = parser.parse_args().records

    server = ThreadingHTTPServer(("127.0.0.1", 0), CustomerService)
    threading.Thread(target=server.serve_forever, daemon=True).start()

    start = time.monotonic()
    env = StreamExecutionEnvironment.get_execution_environment()
    env.set_parallelism(1)
    orders = env.from_collection(generate_orders(records), Types.STRING())
    orders.map(json.loads).map(Enrich(server.server_port)).map(json.dumps, Types.STRING()).print()
    env.execute("enrichment")
    print(f"Enriched {records:,} orders in {time.monotonic() - start:.0f} s", file=sys.stderr)


if __name__ == "__main__":
    main()
