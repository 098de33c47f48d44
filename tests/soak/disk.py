import os
import subprocess
from contextlib import contextmanager

from tests.real_agents.run import program


@contextmanager
def small_disk(folder, megabytes):
    folder.mkdir()
    size = f"size={megabytes}m"
    subprocess.run([program("mount"), "-t", "tmpfs", "-o", size, "tmpfs", folder], check=True)
    try:
        yield folder
    finally:
        subprocess.run([program("umount"), "--lazy", folder], check=True)


def fill(descriptor):
    try:
        while True:
            os.write(descriptor, bytes(1 << 20))
    except OSError:
        return
