"""Fixtures shared by all test directories."""

import os
from pathlib import Path
from types import SimpleNamespace

import pytest
from support import NETFOLD, get_build_setting, run_shell

os.environ["NETFOLD_LIBRARY"] = str(NETFOLD.with_name("libnetfold.so"))


@pytest.fixture(scope="session")
def installed(tmp_path_factory):
    """Installs the build under test. Returns its `prefix`, and an `env` in which tools find it."""
    prefix, cmake = tmp_path_factory.mktemp("prefix"), Path(get_build_setting("CMAKE_COMMAND"))
    run_shell([cmake, "--install", NETFOLD.parent, "--prefix", prefix])
    lib = prefix / get_build_setting("CMAKE_INSTALL_LIBDIR")
    sanitizers = get_build_setting("NETFOLD_SANITIZE")
    env = {
        **os.environ,
        "PATH": f"{prefix / 'bin'}:{os.environ['PATH']}:{cmake.parent}",
        "CMAKE_PREFIX_PATH": str(prefix),
        "PKG_CONFIG_PATH": str(lib / "pkgconfig"),
        "LD_LIBRARY_PATH": str(lib),
        "CC": get_build_setting("CMAKE_C_COMPILER"),
        "CFLAGS": f"-fsanitize={sanitizers}" if sanitizers else "",
    }
    return SimpleNamespace(prefix=prefix, lib=lib, env=env)
