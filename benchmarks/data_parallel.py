"""Times training steps in two processes under `jax.distributed`, beside one. Each has one core.

Both ways take the same batch, twice that of `training_steps`, and must give the same losses.
The processes talk over the loopback interface. It needs Linux and two cores.
"""

import argparse
import json
import os
import re
import socket
import subprocess
import sys
import time

import jax
import numpy as np

from benchmarks.harness import report
from benchmarks.training_steps.libraries import phijax_step
from benchmarks.training_steps.networks import NETWORKS, Network

_DEFAULT = "residual|transformer block|softmax|ResNet"
_TOLERANCE = 1e-4


def train(network: Network, steps: int, mesh: jax.sharding.Mesh | None) -> dict[str, object]:
    doubled = network._replace(shape=(2 * network.shape[0], *network.shape[1:]))
    step = phijax_step(doubled, "NHWC" if len(network.shape) >= 4 else "NCHW", mesh)
    losses, ticks = [], [time.perf_counter()]
    for _ in range(1 + steps):
        losses.append(float(step()[0]))
        ticks.append(time.perf_counter())
    first, *others = np.diff(ticks)
    return {"first": first, "step": np.quantile(others, 0.25), "losses": losses}


def work(options: argparse.Namespace, networks: list[Network]) -> None:
    jax.config.update("jax_platforms", "cpu")
    mesh = None
    if address := options.address:
        jax.distributed.initialize(
            *(address, 2, options.rank),
            cluster_detection_method="deactivate",
            coordinator_bind_address=address,
        )
        mesh = jax.make_mesh((2,), ("batch",), (getattr(jax.sharding.AxisType, options.axes),))
    with jax.set_mesh(mesh):
        print(json.dumps([train(network, options.steps, mesh) for network in networks]))


def in_processes(count: int) -> list[dict]:
    """What the first of them measured."""
    command = [sys.executable, "-m", "benchmarks.data_parallel", *sys.argv[1:]]
    if count > 1:
        with socket.create_server(("127.0.0.1", 0)) as free:
            command += ["--address", f"127.0.0.1:{free.getsockname()[1]}"]
    environment = {k: x for k, x in os.environ.items() if "proxy" not in k.lower()}
    # Gloo's receiving thread spins on a lock that the sender holds. On one core, it would
    # preempt the sender as it wakes, and spin for a whole time slice.
    os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    cores, workers = sorted(os.sched_getaffinity(0)), []
    try:
        for rank in range(count):
            os.sched_setaffinity(0, [cores[rank]])  # A process starts with its parent's.
            own = [*command, "--rank", str(rank)]
            workers.append(subprocess.Popen(own, env=environment, stdout=subprocess.PIPE))
        printed = [worker.communicate()[0] for worker in workers]
    finally:
        os.sched_setaffinity(0, cores)
        for worker in workers:
            worker.kill()
    if any(worker.returncode for worker in workers):
        sys.exit("A process failed.")
    return json.loads(printed[0].splitlines()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-k", "--match", default=_DEFAULT, help="the networks whose name matches")
    parser.add_argument("--steps", type=int, default=6)
    parser.add_argument("--axes", choices=["Auto", "Explicit"], default="Auto")
    parser.add_argument("--rank", type=int, help=argparse.SUPPRESS)
    parser.add_argument("--address", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if not (networks := [x for x in NETWORKS if re.search(options.match, x.name)]):
        parser.error(f"no network's name matches {options.match!r}")
    if options.rank is not None:
        return work(options, networks)
    rows = []
    for network, one, two in zip(networks, in_processes(1), in_processes(2), strict=True):
        np.testing.assert_allclose(two["losses"], one["losses"], _TOLERANCE, err_msg=network.name)
        times = (f"{x['step'] * 1e3:.0f}" for x in (one, two))
        firsts = f"{one['first']:.1f} / {two['first']:.1f}"
        rows.append([network.name, *times, f"{one['step'] / two['step']:.2f}x", firsts])
    header = ["A step, ms", "one process", "two", "speed of two", "first step of each, s"]
    print(f"{report.setting({'JAX': jax})}\n\n{report.table(header, rows)}")


if __name__ == "__main__":
    main()
