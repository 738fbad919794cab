"""Ranges, steps and pauses for a job that gputap profiles, and its tables in Arrow."""

from gputap._marks import pause, range, resume, step
from gputap._tables import load

__all__ = ["load", "pause", "range", "resume", "step"]
