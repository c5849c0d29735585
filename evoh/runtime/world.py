"""A stage's access to its environment: the description, the tasks, and instances to play in."""

import functools

from msgspec.structs import replace

from evoh.config.settings import Settings
from evoh.contracts.environment import Environment, EnvironmentInfo
from evoh.plugins.components import specify
from evoh.runtime.environments import EnvironmentPool
from evoh.runtime.masking import Masker
from evoh.runtime.tasks import Catalogue


class World:
    """Each part is built on first use, since a stage such as `sft` never needs the environment."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._lister: Environment | None = None
        self._pool: EnvironmentPool | None = None

    @functools.cached_property
    def info(self) -> EnvironmentInfo:
        return Masker(self._unmasked_info).info

    @functools.cached_property
    def _unmasked_info(self) -> EnvironmentInfo:
        info = self._listing_instance().describe()
        return replace(info, resume="restart") if self._settings.restart and info.resume == "never" else info

    @functools.cached_property
    def catalogue(self) -> Catalogue:
        return Catalogue(self._listing_instance(), self._settings.holdout)

    @property
    def pool(self) -> EnvironmentPool:
        if self._pool is None:
            spec = specify("environment", self._settings.env, "env")
            self._pool = EnvironmentPool(spec, self._unmasked_info, self._settings)
        return self._pool

    async def close(self) -> None:
        if self._pool:
            await self._pool.close()
        if self._lister:
            self._lister.close()

    def _listing_instance(self) -> Environment:
        """An instance in this process that describes the environment and lists tasks, and never plays."""
        if self._lister is None:
            self._lister = specify("environment", self._settings.env, "env").build()
        return self._lister
