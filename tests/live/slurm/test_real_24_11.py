"""test_live_real_slurm.py on Slurm 24.11. As a file of its own, it can run beside that one."""

from tests.live.slurm.test_real import *  # noqa: F403

RELEASE = "24.11"
