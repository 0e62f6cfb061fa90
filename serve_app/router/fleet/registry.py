"""Tracks replicas and their health, from config, heartbeats, probes and request failures."""

from collections.abc import Callable, Collection

from serve_app.common.logging import log_info, log_warning
from serve_app.config.pools import PoolConfig
from serve_app.engines.deployment_specs import DeploymentSpec
from serve_app.protocol.internal.routing import Heartbeat, PoolInfo, ReplicaEndpoint, ReplicaFailure
from serve_app.router.fleet.replica_health import UNRESPONSIVE_FAULT, ReplicaHealth
from serve_app.router.fleet.state import PoolState, ReplicaLoad

_HEARTBEAT_TIMEOUT_S = 15
_STARTUP_GRACE_S = 5
_MIN_MATCHING_COUNTS = 20
_EWMA_ALPHA = 0.1


class ReplicaRegistry:
    def __init__(self, clock: Callable[[], float]) -> None:
        self.pool_configs: dict[str, PoolConfig] = {}
        self.pools: dict[str, PoolState] = {}
        self.health_by_replica: dict[tuple[str, str], ReplicaHealth] = {}
        self.deployment_specs: dict[str, DeploymentSpec] = {}
        # When each pool last went from zero healthy replicas to one or more.
        self.available_since: dict[str, float] = {}
        self._joining_pools: set[str] = set()
        # For each pool that has served: when it lost its last replica, or None if it is up.
        self._unavailable_since: dict[str, float | None] = {}
        self._clock = clock
        self._started_at = clock()
        self._pool_heartbeats: dict[str, Heartbeat] = {}
        self._matching_counts: dict[str, int] = {}

    @property
    def is_in_startup_grace(self) -> bool:
        """Whether running engines may not have sent their first heartbeat yet."""
        return self._clock() - self._started_at < _STARTUP_GRACE_S

    def is_being_replaced(self, pool_name: str, timeout_s: float) -> bool:
        """Whether a pool that Serve manages lost its last replica less than `timeout_s` ago."""
        unavailable_since = self._unavailable_since.get(pool_name)
        is_managed = (
            pool_name in self.deployment_specs
            and pool_name in self.pool_configs
            and not self.pool_configs[pool_name].urls
        )
        return (
            is_managed
            and unavailable_since is not None
            and self._clock() - unavailable_since < timeout_s
        )

    def configure_pools(self, pool_configs: dict[str, PoolConfig]) -> None:
        previous_configs, self.pool_configs = self.pool_configs, pool_configs
        if not previous_configs:
            # The startup grace runs from the first config: no heartbeat can arrive before it.
            self._started_at = self._clock()
        self.pools = {name: self.pools.get(name) or PoolState(name) for name in pool_configs}
        added_pools = pool_configs.keys() - previous_configs.keys() if previous_configs else set()
        self._joining_pools = {
            name
            for name in self._joining_pools | added_pools
            if name in pool_configs and not pool_configs[name].urls
        }
        for replica_health in list(self.health_by_replica.values()):
            pool = pool_configs.get(replica_health.pool)
            if (
                pool is None
                or (pool.urls and replica_health.replica.url not in pool.urls)
                or bool(pool.urls) != bool(previous_configs[pool.name].urls)
            ):
                self._remove_replica(replica_health)
        for pool_name, pool in pool_configs.items():
            if pool_name in previous_configs and previous_configs[pool_name] != pool:
                self.pools[pool_name].exact = True
            for url in pool.urls:
                self.get_or_create_replica(pool_name, url)
            self._refresh_pool(pool_name)

    def restore_pool_history(self, previous_pools: Collection[str]) -> None:
        """Call once at startup, with the names of the pools in the previous Router's config."""
        for pool_name, pool in self.pool_configs.items():
            if pool_name in previous_pools:
                self._unavailable_since.setdefault(pool_name, self._clock())
            elif not pool.urls:
                self._joining_pools.add(pool_name)

    def update_deployment_specs(self, deployment_specs: dict[str, DeploymentSpec]) -> None:
        """Stores Serve's target deployments, which describe the pools that have no replica."""
        if deployment_specs != self.deployment_specs:
            self.deployment_specs = deployment_specs
            for pool_name in self.pools:
                self._refresh_pool(pool_name)

    def get_or_create_replica(self, pool: str, url: str) -> ReplicaHealth | None:
        """Returns None if the config excludes `url`. A lease may precede the first heartbeat."""
        if (pool, url) not in self.health_by_replica:
            pool_config = self.pool_configs.get(pool)
            if pool_config is None or (pool_config.urls and url not in pool_config.urls):
                return None
            replica = self.pools[pool].replicas[url] = ReplicaLoad(url)
            self.health_by_replica[pool, url] = ReplicaHealth(
                pool, replica, last_heartbeat_at=self._clock()
            )
        return self.health_by_replica[pool, url]

    def is_heartbeat_unchanged(self, heartbeat: Heartbeat) -> bool:
        replica_health = self.health_by_replica.get((heartbeat.pool, heartbeat.endpoint.url))
        return replica_health is not None and replica_health.heartbeat == heartbeat

    def record_heartbeat(self, heartbeat: Heartbeat) -> ReplicaHealth | None:
        """Returns the sender's state, or None if its pool is not a managed pool in the config."""
        pool_name, pool_config = heartbeat.pool, self.pool_configs.get(heartbeat.pool)
        if (
            pool_config is None
            or pool_config.urls
            or not (replica_health := self.get_or_create_replica(pool_name, heartbeat.endpoint.url))
        ):
            return None
        replica_health.last_heartbeat_at = self._clock()
        if not self.is_heartbeat_unchanged(heartbeat):
            if replica_health.heartbeat is None:
                replica_health.fault = None
                self._pool_heartbeats[pool_name] = heartbeat
            replica_health.heartbeat, replica_health.endpoint = heartbeat, heartbeat.endpoint
            self._refresh_pool(pool_name)
        return replica_health

    def record_health_check(
        self, replica_health: ReplicaHealth, endpoint: ReplicaEndpoint | None, fault: str | None
    ) -> None:
        """Records a probe's result. `fault` is None if the replica is healthy."""
        if fault != replica_health.fault:
            log_replica = log_warning if fault else log_info
            log_replica(
                "replica",
                pool=replica_health.pool,
                url=replica_health.replica.url,
                healthy=not fault,
                why=fault,
            )
        replica_health.fault, replica_health.endpoint = fault, endpoint or replica_health.endpoint
        self._refresh_pool(replica_health.pool)

    def record_failure(self, failure: ReplicaFailure) -> None:
        if replica_health := self.health_by_replica.get((failure.pool, failure.replica)):
            replica_health.mark_suspect(self._clock())
            # The request may have caused a server error, so one never ejects a replica.
            if failure.kind != "error" and not replica_health.fault:
                self.record_health_check(
                    replica_health, None, "a request failed to connect or timed out"
                )

    def record_success(
        self, replica_health: ReplicaHealth, duration_s: float, token_drift: int | None
    ) -> None:
        replica_health.failure_count = 0
        if (pool := self.pools.get(replica_health.pool)) is None:
            return
        pool.mean_duration_s += (duration_s - pool.mean_duration_s) * (
            _EWMA_ALPHA if pool.mean_duration_s else 1
        )
        if token_drift:
            if pool.exact:
                log_warning("count_disagrees", pool=pool.name, engine_less_ours=token_drift)
            pool.exact, self._matching_counts[pool.name] = False, 0
        elif token_drift == 0 and not pool.exact:
            self._matching_counts[pool.name] += 1
            pool.exact = self._matching_counts[pool.name] >= _MIN_MATCHING_COUNTS

    def process_timers(self) -> None:
        now = self._clock()
        for replica_health in list(self.health_by_replica.values()):
            replica_health.replica.suspect = now < replica_health.suspect_until
            if (
                not self.pool_configs[replica_health.pool].urls
                and now - replica_health.last_heartbeat_at > _HEARTBEAT_TIMEOUT_S
            ):
                self._remove_replica(replica_health)
                self._refresh_pool(replica_health.pool)

    def describe_pools(self) -> dict[str, PoolInfo]:
        pool_infos = {}
        for pool_name, pool in self.pools.items():
            pool_config = self.pool_configs[pool_name]
            tokenizer, backend = pool_config.tokenizer, pool_config.backend
            spec = None if pool_config.urls else self.deployment_specs.get(pool_name)
            model = spec.model if spec else pool_config.served_model
            if spec and pool.waking:
                tokenizer, backend = spec.tokenizer, spec.backend
            elif (heartbeat := self._pool_heartbeats.get(pool_name)) and not pool_config.urls:
                tokenizer, backend = heartbeat.tokenizer, heartbeat.endpoint.backend
                model = heartbeat.model
            pool_infos[pool_name] = PoolInfo(
                window=pool.window,
                tokenizer=tokenizer,
                backend=backend,
                healthy_count=sum(replica.healthy for replica in pool.replicas.values()),
                unresponsive_urls=[
                    url
                    for url in pool.replicas
                    if self.health_by_replica[pool_name, url].fault == UNRESPONSIVE_FAULT
                ],
                waking=pool.waking,
                joining=pool_name in self._joining_pools,
                scales_to_zero=bool(spec and spec.scales_to_zero),
                model=model,
            )
        return pool_infos

    def _remove_replica(self, replica_health: ReplicaHealth) -> None:
        del self.health_by_replica[replica_health.pool, replica_health.replica.url]
        if pool := self.pools.get(replica_health.pool):
            del pool.replicas[replica_health.replica.url]

    def _refresh_pool(self, pool_name: str) -> None:
        if (pool := self.pools.get(pool_name)) is None:
            return
        pool_config = self.pool_configs[pool_name]
        windows = []
        for replica in pool.replicas.values():
            replica_health = self.health_by_replica[pool_name, replica.url]
            is_draining = replica_health.heartbeat and replica_health.heartbeat.draining
            replica.healthy = (
                bool(replica_health.endpoint) and not replica_health.fault and not is_draining
            )
            limits = filter(None, (replica_health.kv_capacity, pool_config.max_inflight_tokens))
            replica.capacity = min(limits, default=None)
            if replica_health.endpoint and replica.healthy:
                windows.append(replica_health.endpoint.window)
        self._update_availability(pool, is_available=bool(windows))
        if pool.waking:
            windows = [self.deployment_specs[pool_name].context_window]
        # Keep the last window while no replica is up, so an outage is not reported as overflow.
        served_window = min(windows, default=pool.window)
        pool.window = min(filter(None, (served_window, pool_config.context_window)), default=None)

    def _update_availability(self, pool: PoolState, is_available: bool) -> None:
        pool_name = pool.name
        spec = None if self.pool_configs[pool_name].urls else self.deployment_specs.get(pool_name)
        if is_available or (spec and spec.scales_to_zero):
            self._joining_pools.discard(pool_name)
        if is_available:
            if pool.waking or self._unavailable_since.get(pool_name) is not None:
                self.available_since[pool_name] = self._clock()
            self._unavailable_since[pool_name] = None
        elif pool_name in self._unavailable_since and self._unavailable_since[pool_name] is None:
            self._unavailable_since[pool_name] = self._clock()
        pool.waking = bool(
            spec and not is_available and (spec.scales_to_zero or pool_name in self._joining_pools)
        )
