"""Run a tree on another host, through the user's `ssh`.

    here:      HostChild (child.py) ── ssh ──┐   frames, as in wire.py
    the host:  Relay (relay.py) ─────────────┘
               └─ the reaper ── the agent ── its tools

The host needs only Python 3.9. `bundle.py` sends it the code of the relay, of the reaper and of
the reading of processes, and `loader.py` runs that from memory. Nothing is installed.

Three things end the tree. The connection closes, and the relay closes the reaper's lifeline. Or
the connection goes silent, and the reaper's lease runs out. Or the job's next attempt arrives
first, and its relay ends whatever carries the job's mark before it starts anything.
"""
