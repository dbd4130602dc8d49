"""Gives the build its dependencies. PoCL's wheel needs glibc, which no marker can ask for."""

import sysconfig
from typing import Any

from hatchling.metadata.plugin.interface import MetadataHookInterface

_POCL = "pocl-binary-distribution>=3.0; sys_platform == 'linux' and platform_machine == 'x86_64'"


class Dependencies(MetadataHookInterface):
    def update(self, metadata: dict[str, Any]) -> None:
        is_musl = "musl" in (sysconfig.get_config_var("HOST_GNU_TYPE") or "")
        metadata["dependencies"] = [*self.config["dependencies"], *[_POCL] * (not is_musl)]
