import os
import subprocess
import sys

KERNELS = """
import numpy as np
from broker.compiled import kernel

@kernel
def total(count):
    return np.ones(count)[0] * count * 2
"""
RUN = """
import sys
from broker.compiled import announce_compilation
from kernels import total

announce_compilation(lambda _: print("compiling"))
print(total(3), "scipy.linalg" in sys.modules)
"""


def test_a_kernel_is_compiled_once_then_loaded_without_the_compiler_until_its_folder_changes(tmp_path):
    def run():
        variables = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        command = [sys.executable, "-B", "-c", RUN]
        return subprocess.check_output(command, cwd=tmp_path, env=variables, text=True).split()

    (tmp_path / "kernels.py").write_text(KERNELS)
    assert run()[:2] == ["compiling", "6.0"]
    assert run() == ["6.0", "False"]
    (tmp_path / "constants.py").write_text("MIGHT_BE_COMPILED_IN = 1\n")
    assert run()[:2] == ["compiling", "6.0"]
