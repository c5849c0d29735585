"""One JVM for all the games of a process. It starts with the first and stops with the last."""

import os
import shutil
import threading
from importlib.util import find_spec
from pathlib import Path
from typing import Any, ClassVar

from evoh import InputError

INSTALL_JAVA = "Install Java 8 or newer, as in `apt install default-jre-headless` or `conda install openjdk`."
# Steps are too short to repay the optimising compiler or a parallel collector, and a killed JVM leaves its counters.
JAVA_OPTIONS = ("-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData", "-Xms16m")


def find_java() -> str:
    home = os.environ.get("JAVA_HOME")
    if java := shutil.which("java", path=Path(home, "bin") if home else None):
        return java
    if home:
        raise InputError(f"TextWorldExpress needs Java, and JAVA_HOME={home} has no bin/java. Correct it or unset it.")
    raise InputError(f"TextWorldExpress needs Java, and there is no `java` on the PATH. {INSTALL_JAVA}")


def find_jar() -> Path:
    spec = find_spec("textworld_express")
    if spec is None or spec.origin is None:
        raise InputError("The TextWorldExpress games are missing. Run `pip install 'textworld-express>=1.1,<1.2'`.")
    return Path(spec.origin).with_name("textworld-express.jar")


class Jvm:
    """The package's own wrapper starts a JVM for each game, and leaves its port open to every local user."""

    _current: ClassVar["Jvm | None"] = None
    _lock: ClassVar[threading.Lock] = threading.Lock()

    def __init__(self) -> None:
        from py4j.java_gateway import GatewayParameters, JavaGateway, launch_gateway

        java, jar = find_java(), find_jar()
        try:
            # It also exits when its standard input closes, so it cannot outlive a process that is killed.
            port, token, self._process = launch_gateway(
                java_path=java,
                javaopts=list(JAVA_OPTIONS),
                classpath=str(jar),
                cwd=jar.parent,
                die_on_exit=True,
                enable_auth=True,
                return_proc=True,
            )
        except (OSError, ValueError):
            raise InputError(f"{java} did not start. Try `{java} -version`. {INSTALL_JAVA}") from None
        self._gateway = JavaGateway(gateway_parameters=GatewayParameters(port=port, auth_token=token))
        self._users = 0

    @classmethod
    def acquire(cls) -> "Jvm":
        with cls._lock:
            if cls._current is None or cls._current._process.poll() is not None:
                cls._current = cls()
            cls._current._users += 1
            return cls._current

    def release(self) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._gateway.close()
                self._process.kill()
                self._process.wait()

    def java_class(self, name: str) -> Any:
        return getattr(self._gateway.jvm, name)
