"""Redis's own account of its CPU, memory and commands."""

import socket
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

_END = "end-of-the-count"


def redis_cpu_seconds(server):
    cpu = server.client.info("cpu")
    return cpu["used_cpu_user"] + cpu["used_cpu_sys"]


def redis_data_bytes(server):
    """Without the buffers of connections and of the append-only file, which come and go."""
    # INFO's own figure for the connections lags, and so misses a large reply that is on its way out.
    memory, clients = server.client.pipeline().info("memory").client_list().execute()
    return memory["used_memory"] - sum(int(client["tot-mem"]) for client in clients) - memory["mem_aof_buffer"]


@contextmanager
def counted_commands(server):
    """Counts by name, from clients and inside scripts. Only MONITOR tells the two apart, and it slows Redis."""
    from_clients, in_scripts = Counter(), Counter()

    def count(lines):
        for line in lines:
            if _END.encode() in line:
                return
            origin, name, _ = line.split(b'"', 2)
            (in_scripts if origin.endswith(b" lua] ") else from_clients)[name.decode().upper()] += 1

    with socket.create_connection(("127.0.0.1", server.port)) as monitor, ThreadPoolExecutor(1) as pool:
        monitor.sendall(b"MONITOR\r\n")
        lines = monitor.makefile("rb")
        lines.readline()
        counting = pool.submit(count, lines)
        try:
            yield from_clients, in_scripts
        finally:
            server.client.echo(_END)
        counting.result()
