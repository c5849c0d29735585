"""Process 1 of the sandbox: writes the task's files, runs one command, and stops it at a limit.

The job arrives on standard input. The answer, on standard output, is a line "STATUS LIMIT SIZE", then SIZE bytes of the
job's record file, then what the command printed. Linux lets no process in the sandbox kill this one, and ends them all
when this one ends.
"""

# pathlib is slow to import.
# ruff: noqa: PTH101, PTH103, PTH120, PTH123, PTH208, PTH211
import ctypes
import marshal
import os
import resource
import select
import signal
import sys
import time

PR_SET_DUMPABLE = 4
POLL_SECONDS = 0.01
KEPT_BYTES = 500_000
"""Of each end of the output."""
MOST_RECORDED_BYTES = 64_000_000
MOST_NEW_FILES = 50_000
"""Empty files take memory too, and the size of a tmpfs does not count them."""
WRITABLE = ("/task", "/tmp", "/dev/shm")
TICKS, PAGE = os.sysconf("SC_CLK_TCK"), os.sysconf("SC_PAGE_SIZE")


def unpack(files: list[tuple[str, bytes, str]]) -> None:
    for path, data, kind in files:
        os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
        if kind == "link":
            os.symlink(data, path)
            continue
        with open(path, "xb") as file:
            file.write(data)
        os.chmod(path, 0o755 if kind == "program" else 0o644)


def start(command: list[str], given: bytes, limits: dict[str, float]) -> tuple[int, int]:
    """Return the command's process id, and the pipe that it prints to."""
    source = os.memfd_create("input")
    os.write(source, given)
    os.lseek(source, 0, os.SEEK_SET)
    reader, writer = os.pipe()
    failures, failure = os.pipe()
    if pid := os.fork():
        for descriptor in (source, writer, failure):
            os.close(descriptor)
        if message := os.read(failures, 1000):  # The pipe closes empty when `exec` succeeds.
            sys.exit(f"Cannot start {command[0]}: {message.decode()}")
        return pid, reader
    try:
        for descriptor, number in ((source, 0), (writer, 1), (writer, 2)):
            os.dup2(descriptor, number)
        for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(ignored_by_python, signal.SIG_DFL)
        # `Meter` enforces the limits. These stop what would grow too far between two of its readings.
        restrict(resource.RLIMIT_DATA, 2 * limits["memory"])
        restrict(resource.RLIMIT_NPROC, 2 * limits["processes"] + 2)
        restrict(resource.RLIMIT_FSIZE, 2 * limits["disk"])
        restrict(resource.RLIMIT_NOFILE, 1024)
        restrict(resource.RLIMIT_CORE, 0)
        os.execv(command[0], command)
    except Exception as error:
        os.write(failure, str(error).encode())
    os._exit(1)


def restrict(what: int, most: float) -> None:
    hard = resource.getrlimit(what)[1]
    value = int(most) if hard == resource.RLIM_INFINITY else min(int(most), hard)
    resource.setrlimit(what, (value, value))


def stat(folder: str) -> list[bytes]:
    """The fields of proc_pid_stat(5), from the third on."""
    with open(f"{folder}/stat", "rb") as file:
        return file.read().rpartition(b")")[2].split()


def count_files() -> int:
    return sum(usage.f_files - usage.f_ffree for usage in map(os.statvfs, WRITABLE))


class Meter:
    """Adds up what all of the command's processes use.

    Time is CPU time, plus the time in which every process sleeps. Waiting for a core is free, so a busy machine does
    not fail good code.
    """

    def __init__(self, limits: dict[str, float]) -> None:
        self._limits, self._files = limits, count_files()
        self._asleep, self.read_at = 0.0, time.monotonic()

    def exceeded(self) -> str:
        """The name of a limit that has been passed, or nothing."""
        processes = [name for name in os.listdir("/proc") if name.isdigit() and name != "1"]
        threads = ticks = pages = 0
        awake = False
        for pid in processes:
            try:
                fields = stat(f"/proc/{pid}")
                threads += int(fields[17])
                if threads > self._limits["processes"]:
                    return "processes"
                ticks += sum(map(int, fields[11:15]))
                pages += int(fields[21])
                tasks = f"/proc/{pid}/task"
                awake = awake or any(stat(f"{tasks}/{each}")[0] in (b"R", b"D") for each in os.listdir(tasks))
            except (OSError, IndexError):  # It has just ended.
                awake = True
        now, orphans = time.monotonic(), os.times()
        if not awake:
            # This process may itself have waited long for a core, and knows nothing of that time.
            self._asleep += min(now - self.read_at, 3 * POLL_SECONDS)
        self.read_at = now
        if ticks / TICKS + orphans.children_user + orphans.children_system + self._asleep > self._limits["time"]:
            return "time"
        if pages * PAGE > self._limits["memory"]:
            return "memory"
        return "disk" if count_files() > self._files + MOST_NEW_FILES else ""


class Output:
    """Keeps the start and the end of what is printed."""

    def __init__(self, pipe: int) -> None:
        self._pipe, self.open, self.size, self.kept = pipe, True, 0, bytearray()

    def read(self, seconds: float) -> None:
        if select.select([self._pipe], [], [], seconds)[0]:
            chunk = os.read(self._pipe, 1 << 16)
            self.open = bool(chunk)
            self.size += len(chunk)
            self.kept += chunk
            del self.kept[KEPT_BYTES:-KEPT_BYTES]


def reap(command: int) -> int | None:
    """Collect the processes that have ended. Return the command's exit status if it is among them."""
    while (ended := os.waitpid(-1, os.WNOHANG))[0]:
        if ended[0] == command:
            return os.waitstatus_to_exitcode(ended[1])
    return None


def supervise(command: list[str], given: bytes, limits: dict[str, float], record_path: str) -> bytes:
    # Opened now, since the command could put a link or a pipe in its place.
    record = os.open(record_path or os.devnull, os.O_RDONLY | os.O_CREAT)
    meter = Meter(limits)
    pid, pipe = start(command, given, limits)
    output, limit = Output(pipe), ""
    while not limit and (status := reap(pid)) is None:
        if output.open:
            output.read(POLL_SECONDS)
        else:
            time.sleep(POLL_SECONDS / 10)
        if output.size > limits["output"]:
            limit = "output"
        elif time.monotonic() - meter.read_at >= POLL_SECONDS:
            limit = meter.exceeded()
    try:  # noqa: SIM105
        os.kill(-1, signal.SIGKILL)  # Every other process in the sandbox.
    except ProcessLookupError:
        pass
    while output.open:
        output.read(POLL_SECONDS)
    recorded = os.read(record, min(os.fstat(record).st_size, MOST_RECORDED_BYTES))
    return f"{-1 if limit else status} {limit} {len(recorded)}\n".encode() + recorded + output.kept


def main() -> None:
    if os.getpid() != 1:
        sys.exit("This program kills every process that it can see, so it runs only as process 1 of a sandbox.")
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Process 1 gets only the signals that it has a handler for.
    if ctypes.CDLL(None).prctl(PR_SET_DUMPABLE, 0, 0, 0, 0):  # Keeps this process's memory and pipes from the others.
        sys.exit("prctl(PR_SET_DUMPABLE) failed.")
    files, command, given, limits, record_path = marshal.loads(sys.stdin.buffer.read())
    unpack(files)
    sys.stdout.buffer.write(supervise(command, given, limits, record_path))


if __name__ == "__main__":
    main()
