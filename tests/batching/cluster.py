"""A real Ray cluster on loopback. As a program, it holds the nodes and adds one for each line of input."""

import json
import os
import secrets
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

LOOPBACK = "127.0.0.1"
# For the nodes and for the batch alike. The first keeps Ray from looking for this machine's address.
SETTINGS = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "GRPC_DNS_RESOLVER": "native",
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_TOKEN": secrets.token_hex(32),
}


def free_port():
    with socket.create_server((LOOPBACK, 0)) as server:
        return server.getsockname()[1]


class Cluster(ExitStack):
    """The nodes have a folder and a cache of their own, so they see nothing of a test's."""

    def start(self):
        # A short name, for Ray's socket paths.
        home = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True)))
        # Without this file, the head asks the cloud providers' metadata addresses where it runs.
        (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        own = {"HOME": str(home), "CONVERT_CACHE_DIR": str(home / "cache"), "RAY_TMPDIR": str(home)}
        # Even with its statistics off, the head reports once that they are.
        own["RAY_USAGE_STATS_REPORT_URL"] = f"http://{LOOPBACK}:{free_port()}"
        own["no_proxy"] = LOOPBACK
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self._holder = self.enter_context(
            subprocess.Popen(
                [sys.executable, "-P", __file__], env=os.environ | SETTINGS | own, cwd=home, **pipes
            )
        )
        self.address = self._ask({"num_cpus": 2})

    @contextmanager
    def node(self, resources, **variables):
        self._ask({"num_cpus": 0, "resources": resources, "env_vars": variables})
        try:
            yield
        finally:
            self._ask(None)

    def _ask(self, node):
        print(json.dumps(node), file=self._holder.stdin, flush=True)
        return next(line for line in self._holder.stdout if line.startswith("ready ")).split()[1]


def hold_nodes():
    """A null removes the last node."""
    from ray import cluster_utils

    cluster, nodes = cluster_utils.Cluster(), []
    small = {"num_gpus": 0, "object_store_memory": 200 * 10**6, "include_dashboard": False}
    try:
        for options in map(json.loads, sys.stdin):
            if options:
                os.environ.update(options.pop("env_vars", {}))
                nodes.append(cluster.add_node(node_ip_address=LOOPBACK, **small, **options))
            else:
                cluster.remove_node(nodes.pop())
            print("ready", cluster.address, flush=True)
    finally:
        cluster.shutdown()


if __name__ == "__main__":
    hold_nodes()
