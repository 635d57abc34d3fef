"""`Affinity` as a request router of Ray Serve."""

from __future__ import annotations

import asyncio
from typing import Any

from ray.serve.request_router import PendingRequest, ReplicaID, RequestRouter, RunningReplica

from ._affinity import Affinity


class PrefixRouter(RequestRouter):
    def initialize_state(self, **settings: Any) -> None:
        self._affinity: Affinity[ReplicaID] = Affinity(settings["slack"])
        # A request counts from the moment of the choice, or a burst would all see the same idle replica.
        self._claims: dict[str, tuple[ReplicaID, asyncio.Future[Any]]] = {}

    async def choose_replicas(
        self, candidate_replicas: list[RunningReplica], pending_request: PendingRequest | None = None
    ) -> list[list[RunningReplica]]:
        if pending_request is None:
            return [candidate_replicas]
        pending_request.routing_context.should_backoff = True
        request_id = pending_request.metadata.internal_request_id
        replicas = {replica.replica_id: replica for replica in candidate_replicas}
        self._claims = {
            other: (replica, assignment)
            for other, (replica, assignment) in self._claims.items()
            if other != request_id and replica in replicas and not assignment.cancelled()
        }
        loads = dict.fromkeys(replicas, 0)
        for replica, _ in self._claims.values():
            loads[replica] += 1
        chosen = self._affinity.choose(pending_request.args[0].prefixes, loads)
        self._claims[request_id] = chosen, pending_request.future
        return [[replicas[chosen]], candidate_replicas]

    def on_request_routed(self, pending_request: PendingRequest, replica_id: ReplicaID, result: object) -> None:
        request_id = pending_request.metadata.internal_request_id
        if request_id in self._claims:
            self._claims[request_id] = replica_id, pending_request.future

    def on_request_completed(self, replica_id: ReplicaID, internal_request_id: str) -> None:
        self._claims.pop(internal_request_id, None)
