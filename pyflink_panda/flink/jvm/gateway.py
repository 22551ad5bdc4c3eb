"""Keeps the script's calls on one thread of the JVM."""

import functools

from py4j.java_gateway import GatewayClient
from pyflink.java_gateway import get_gateway


@functools.cache
def free_objects_apart() -> None:
    """Gives py4j's messages about freed objects connections of their own.

    Each connection has a thread in the JVM, and the SQL planner keeps a part of itself in the first one's.
    Any Python thread may free an object. If it took that connection then, the script would get another.
    """
    client = get_gateway()._gateway_client
    apart = GatewayClient(gateway_parameters=client.gateway_parameters)
    client.garbage_collect_object = apart.garbage_collect_object
