"""The environment in which both training benchmarks run TRL."""

from importlib.metadata import version

_TRL = "trl==1.20.0"
# TRL gets our versions of these, so that only the trainers differ.
_SHARED_PACKAGES = ("torch", "transformers", "peft")


def install_trl() -> str:
    """Install TRL in an environment of its own, at first use, and return that Python's path."""
    # The GPU benchmark must also run where the dependencies of `servers` are not installed.
    from benchmarks.servers import peer_command

    packages = [_TRL]
    for name in _SHARED_PACKAGES:
        packages.append(f"{name}=={version(name)}")
    return peer_command("trl", "python", packages)
