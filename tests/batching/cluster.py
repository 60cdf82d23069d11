"""A real Ray cluster on loopback."""

import json
import os
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from convert.processes import started
from tests.watching import wait_for

LOOPBACK = "127.0.0.1"
# For the nodes and for the batch alike. The first keeps Ray from looking for this machine's address.
SETTINGS = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_AUTH_MODE": "disabled",
}


def free_port():
    with socket.create_server((LOOPBACK, 0)) as server:
        return server.getsockname()[1]


class Cluster(ExitStack):
    """The nodes have a folder and a cache of their own, so they see nothing of a test's."""

    def __init__(self):
        super().__init__()
        # Short, for Ray's socket paths.
        self.home = Path(
            self.enter_context(tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True))
        )
        self.address = f"{LOOPBACK}:{free_port()}"
        self.client_port = free_port()
        # Without this file, the head asks the cloud providers' metadata addresses where it runs.
        (self.home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")

    def start_head(self):
        options = ["--head", f"--port={self.address.partition(':')[2]}", f"--temp-dir={self.home}"]
        options += ["--include-dashboard=false", "--disable-usage-stats", "--num-cpus=2"]
        self.enter_context(self._node([*options, f"--ray-client-server-port={self.client_port}"], {}))

    def node(self, resources, **variables):
        return self._node(
            [f"--address={self.address}", "--num-cpus=0", f"--resources={json.dumps(resources)}"], variables
        )

    def _node(self, options, variables):
        own = {"HOME": str(self.home), "CONVERT_CACHE_DIR": str(self.home / "cache"), "PYTHONUNBUFFERED": "1"}
        command = [Path(sys.executable).with_name("ray"), "start", "--block", f"--node-ip-address={LOOPBACK}"]
        command += [
            "--num-gpus=0",
            "--object-store-memory=200000000",
            "--min-worker-port=0",
            "--max-worker-port=0",
        ]
        with ExitStack() as stack:
            log = stack.enter_context(tempfile.NamedTemporaryFile())
            environment = os.environ | SETTINGS | own | variables
            process = stack.enter_context(
                started(
                    [*command, *options], env=environment, cwd=self.home, stdout=log, stderr=subprocess.STDOUT
                )
            )
            stack.callback(lambda: (process.terminate(), process.wait()))
            wait_for(lambda: "runtime started" in Path(log.name).read_text() or process.poll() is not None)
            assert process.poll() is None, Path(log.name).read_text()
            return stack.pop_all()
