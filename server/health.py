"""The standard gRPC services: health, which is open to all, and reflection, which is not."""

import functools
from collections.abc import AsyncIterator
from typing import Any

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection, reflection_pb2

from ringleader.cluster.config.settings import Settings
from ringleader.cluster.control_plane import ControlPlane
from ringleader.cluster.rpc import channels
from ringleader.cluster.rpc.handshake import Identity
from ringleader.cluster.rpc.listener import Listener

_HEALTH = health_pb2.DESCRIPTOR.services_by_name["Health"]
_REFLECTION = reflection_pb2.DESCRIPTOR.services_by_name["ServerReflection"]


class Health:
    """Says SERVING until the worker drains. Use it on the event loop."""

    def __init__(self, control_plane: ControlPlane) -> None:
        self._servicer = health.aio.HealthServicer()
        self._listener = control_plane.listener
        install = functools.partial(health_pb2_grpc.add_HealthServicer_to_server, self._servicer)
        self._listener.mount_open(_HEALTH, install)
        self._listener.mount(_REFLECTION, any_version=True, ServerReflectionInfo=self._reflect)
        # Kubernetes's probes cannot speak TLS, so they may have a port of their own.
        self._probes = None
        if port := control_plane.settings.health_port:
            plain = Settings(insecure=True)
            self._probes = Listener(
                Identity(), control_plane.interfaces, port, plain, plain.liveness_timeout
            )
            self._probes.mount_open(_HEALTH, install)

    async def start(self) -> None:
        """Answer on the probes' own port, if there is one."""
        if self._probes:
            await self._probes.start()

    async def drain(self) -> None:
        """Say NOT_SERVING from now on."""
        await self._servicer.enter_graceful_shutdown()

    async def stop(self) -> None:
        """Free the probes' port."""
        if self._probes:
            await self._probes.stop()

    async def _reflect(self, _: Any, context: channels.Context, sender: Identity) -> None:
        async def requests() -> AsyncIterator[Any]:
            while (request := await context.read()) is not grpc.aio.EOF:
                yield request

        servicer = reflection.aio.ReflectionServicer(self._listener.services)
        async for reply in servicer.ServerReflectionInfo(requests(), context):
            await context.write(reply)
