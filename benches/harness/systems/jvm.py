"""A Java driver that stays up from job to job, so that its JVM stays warm."""

import subprocess
from pathlib import Path

from ..processes import Failure

OPTIONS = ["-Xms1g", "-Xmx1g", "-XX:+UseParallelGC"]


class JavaDriver:
    def __init__(self, classpath: str, main: str, log: Path) -> None:
        self._log = log
        with log.open("w") as errors:
            self._process = subprocess.Popen(
                ["java", "-cp", classpath, *OPTIONS, main],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                text=True,
            )

    def ask(self, job: list[str]) -> str:
        assert self._process.stdin and self._process.stdout
        if self._process.poll() is None:
            print(*job, sep="\t", file=self._process.stdin, flush=True)
            if answer := self._process.stdout.readline():
                return str(answer)
        raise Failure(f"the Java driver failed to {job[0]}; see {self._log}")

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
