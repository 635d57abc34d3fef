"""Starting the service, and taking it down again."""

from __future__ import annotations

import asyncio
import ipaddress
import logging
import re
import signal
import socket
import sys
import threading
from concurrent.futures import Future
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import ray
from aiohttp import web
from ray import serve as ray_serve
from ray.serve.config import RequestRouterConfig
from ray.serve.handle import DeploymentHandle

from .. import Error
from ._front import Front
from ._layout import Flags, Layout
from ._replica import CANNOT_START, Replica
from ._router import PrefixRouter

if TYPE_CHECKING:
    from .._native import Settings

# Beyond a replica's own limit, so that it still gets health checks, and refuses the rest itself.
SPARE_REQUESTS = 16
DRAIN_SECONDS = 600


def serve(address: str | None, layout: Layout, flags: Flags, settings: Settings) -> None:
    """Returns after SIGINT or SIGTERM, once the requests in flight are answered."""
    with _listen(settings) as listener:
        # A later command at the same address replaces what a killed one has left.
        name = f"llamero-{socket.gethostname()}-{listener.getsockname()[1]}"
        _connect(address, layout, settings)
        try:
            asyncio.run(_run(listener, name, layout, flags, settings))
        finally:
            # A local Ray ends as a whole.
            if address is not None:
                ray_serve.delete(name)
            ray.shutdown()


def _listen(settings: Settings) -> socket.socket:
    host, port = settings["host"], settings["port"]
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as cause:
        raise Error(f"cannot listen on {host}, port {port}: {cause.strerror}") from None
    host, port = listener.getsockname()[:2]
    if not ipaddress.ip_address(host).is_loopback and not settings["keys"]:
        _note("warning: anyone who can reach this machine can use the server; see --api-key")
    _note(f"listening on http://{f'[{host}]' if ':' in host else host}:{port}")
    return listener


def _connect(address: str | None, layout: Layout, settings: Settings) -> None:
    local: dict[str, Any] = {
        "address": "local",
        "include_dashboard": False,
        # Only hidden states and requests go through it, and the weights need the memory.
        "object_store_memory": 1 << 30,
        "num_cpus": layout.processes * settings["threads"] if settings["threads"] else None,
    }
    logging.getLogger("ray.serve").addFilter(lambda record: record.levelno >= logging.WARNING)
    try:
        ray.init(logging_level=logging.WARNING, **(local if address is None else {"address": address}))
    except (OSError, ValueError, RuntimeError) as cause:
        raise Error(f"cannot {'start Ray' if address is None else f'join Ray at {address}'}: {cause}") from None


async def _run(listener: socket.socket, name: str, layout: Layout, flags: Flags, settings: Settings) -> None:
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        with suppress(NotImplementedError):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
    front = Front(settings["keys"], settings["max_body"], settings["timeout"])
    server = web.Server(front, handler_cancellation=True, access_log=None, keepalive_timeout=settings["timeout"])
    runner = web.ServerRunner(server, shutdown_timeout=DRAIN_SECONDS)
    await runner.setup()
    await web.SockSite(runner, listener).start()
    try:
        deployed, stopped = _deploy_aside(name, layout, flags, settings), asyncio.ensure_future(stop.wait())
        await asyncio.wait([deployed, stopped], return_when=asyncio.FIRST_COMPLETED)
        if not stop.is_set():
            front.replicas = deployed.result()
            _note(f"the service is ready: replicas {layout.replicas}, stages {layout.stages}")
            await stopped
    finally:
        # A second signal does not wait.
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.default_int_handler)
        await runner.cleanup()


def _deploy_aside(name: str, layout: Layout, flags: Flags, settings: Settings) -> asyncio.Future[Any]:
    """On a thread that nothing waits for, since Ray may wait for nodes for ever."""
    outcome: Future[DeploymentHandle[Any]] = Future()

    def deploy() -> None:
        try:
            outcome.set_result(_deploy(name, layout, flags, settings))
        except Exception as error:
            outcome.set_exception(Error(_own_cause(name) or f"Ray cannot deploy: {error}"))

    threading.Thread(target=deploy, daemon=True).start()
    return asyncio.wrap_future(outcome)


def _own_cause(name: str) -> str | None:
    """What llamero said in a replica that could not start, without Ray's traceback around it."""
    with suppress(Exception):
        for deployment in ray_serve.status().applications[name].deployments.values():
            if causes := re.findall(f"Error: {CANNOT_START}(.*)", deployment.message):
                return str(causes[-1])
    return None


def _deploy(name: str, layout: Layout, flags: Flags, settings: Settings) -> DeploymentHandle[Any]:
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]  # type: ignore[no-untyped-call]
    cpus, gpus = layout.reservation([(node.get("CPU", 0), node.get("GPU", 0)) for node in nodes], settings["threads"])
    _note(f"starting {name} once Ray has room: processes {layout.processes}, each with CPUs {cpus:g}, GPUs {gpus:g}")
    bundle = {"CPU": cpus, "GPU": gpus} if gpus else {"CPU": cpus}
    group: dict[str, Any] = {"placement_group_bundles": [bundle] * layout.stages, "placement_group_strategy": "SPREAD"}
    slack = max(1, settings["slots"] // 2)
    routing: dict[str, Any] = {"request_router_class": PrefixRouter, "request_router_kwargs": {"slack": slack}}
    replica = ray_serve.deployment(
        Replica,
        num_replicas=layout.replicas,
        ray_actor_options={"num_cpus": cpus, "num_gpus": gpus},
        max_ongoing_requests=settings["max_requests"] + SPARE_REQUESTS,
        max_queued_requests=settings["max_requests"],
        request_router_config=RequestRouterConfig(**routing),
        health_check_period_s=1,
        graceful_shutdown_wait_loop_s=0.5,
        max_constructor_retry_count=1,
        logging_config={"enable_access_log": False, "log_level": "WARNING"},
    ).options(**(group if layout.stages > 1 else {}))
    ray_serve.start(proxy_location="Disabled", logging_config={"log_level": "WARNING"})
    application = replica.bind(flags, layout.stages, cpus, gpus)
    return ray_serve.run(application, name=name, route_prefix=None).options(stream=True)


def _note(line: str) -> None:
    print(line, file=sys.stderr, flush=True)
