"""Reads the CPU time and memory of a process and its children from /proc.

The accounting matches `tests/support/src/bench/process.rs`.
"""

import os
from pathlib import Path


def _read_proc_file(pid: int, name: str) -> str:
    try:
        return Path(f"/proc/{pid}/{name}").read_text()
    except OSError:  # The process has exited.
        return ""


def _list_pid_and_children(pid: int) -> list[int]:
    return [pid, *map(int, _read_proc_file(pid, f"task/{pid}/children").split())]


def read_cpu_seconds(pid: int) -> float:
    """Returns user plus system time, including running and reaped children."""
    stats = (
        _read_proc_file(member_pid, "stat").rpartition(")")[2]
        for member_pid in _list_pid_and_children(pid)
    )
    ticks = sum(int(count) for stat in stats for count in stat.split()[11:15])
    return ticks / os.sysconf("SC_CLK_TCK")


def read_memory_mib(pid: int) -> int:
    """Returns resident memory. Pages shared with child processes count once."""
    pids = _list_pid_and_children(pid)
    key = "Pss:" if len(pids) > 1 else "Rss:"
    lines = "".join(
        _read_proc_file(member_pid, "smaps_rollup") for member_pid in pids
    ).splitlines()
    return sum(int(line.split()[1]) for line in lines if line.startswith(key)) // 1024


def read_peak_memory_mib(pid: int) -> int:
    """Returns the peak resident memory of the process alone."""
    return int(_read_proc_file(pid, "status").partition("VmHWM:")[2].split()[0]) // 1024
