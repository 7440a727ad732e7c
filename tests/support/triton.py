"""The real Triton server of NVIDIA's wheel, on the loopback interface."""

import importlib.metadata
import os
import shutil
import socket
import subprocess
import sys
import sysconfig
import time
import urllib.request
from contextlib import contextmanager
from pathlib import Path

DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def server_folder():
    """Raises PackageNotFoundError without the wheel."""
    wheel = importlib.metadata.distribution("nvidia-pytriton")
    return Path(wheel.locate_file("pytriton/tritonserver"))


@contextmanager
def serving(repository, package):
    """Gives the port at which the repository's model "served" answers, with Hone's `package`."""
    folder, backends = server_folder(), repository.with_name("backends")
    # The wheel has a stub for each Python, of which one belongs beside the back end.
    stub = f"python_backend_stubs/{sysconfig.get_python_version()}/triton_python_backend_stub"
    shutil.copy(folder / stub, shutil.copytree(folder / "backends/python", backends / "python"))
    # The stub ignores PYTHONPATH, and imports from the model's folder.
    (repository / "served/1/hone").symlink_to(Path(package.__file__).parent)
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    libraries = [sysconfig.get_config_var("LIBDIR"), folder.parents[1] / "nvidia_pytriton.libs"]
    libraries.insert(0, os.environ.get("LD_LIBRARY_PATH", libraries[0]))
    log = repository.with_name("server.log")
    with log.open("w") as output:
        server = subprocess.Popen(
            [
                folder / "bin/tritonserver",
                f"--model-repository={repository}",
                f"--backend-directory={backends}",
                "--http-address=127.0.0.1",
                f"--http-port={port}",
                "--allow-grpc=false",
                "--allow-metrics=false",
            ],
            env=os.environ
            | {
                "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
                "LD_LIBRARY_PATH": os.pathsep.join(map(str, libraries)),
            },
            stdout=output,
            stderr=output,
        )
    try:
        for _ in range(1200):
            try:
                DIRECT.open(f"http://127.0.0.1:{port}/v2/health/ready").close()
                break
            except OSError:
                if server.poll() is not None:
                    raise RuntimeError(log.read_text()) from None
                time.sleep(0.1)
        else:
            raise RuntimeError(log.read_text())
        yield port
    finally:
        server.terminate()
        server.wait()
