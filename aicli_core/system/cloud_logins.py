"""What an agent needs in a sandbox to log in to the cloud that serves its model."""

import os
from collections.abc import Mapping
from pathlib import Path

from aicli_core.model.needs import Guard, Needs


def aws(env: Mapping[str, str]) -> Needs:
    folder = Path.home() / ".aws"
    named = ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "AWS_WEB_IDENTITY_TOKEN_FILE")
    caches = (folder / name / "cache" for name in ("sso", "login", "cli"))  # of refreshed tokens
    return Needs(
        writable=tuple(f"{cache}{os.sep}" for cache in caches if cache.is_dir()),
        readable=(f"{folder}{os.sep}", *_files_named(env, *named)),
        variables=("AWS_*",),
    )


def google(env: Mapping[str, str]) -> Needs:
    """The application's default credentials, and not the login of gcloud itself."""
    folder = Path(env.get("CLOUDSDK_CONFIG") or Path.home() / ".config/gcloud").absolute()
    own = ("application_default_credentials.json", "active_config", f"configurations{os.sep}")
    named = _files_named(env, "GOOGLE_APPLICATION_CREDENTIALS")
    return Needs(
        readable=(*(os.path.join(folder, name) for name in own), *named),
        variables=("GOOGLE_APPLICATION_CREDENTIALS",),
    )


def azure(env: Mapping[str, str]) -> Needs:
    """A service principal's variables, or else the Azure CLI's login, which it rewrites."""
    folder = Path(env.get("AZURE_CONFIG_DIR") or Path.home() / ".azure").absolute()
    variables = ("AZURE_CLIENT_*", "AZURE_FEDERATED_TOKEN_FILE")
    if env.get("AZURE_CLIENT_ID") or not folder.is_dir():
        return Needs(variables=variables)
    programs = (Guard(f"{folder / name}{os.sep}") for name in ("cliextensions", "bin"))
    return Needs(
        writable=(f"{folder}{os.sep}",),
        guarded=(Guard(str(folder / "config"), ""), *programs),
        variables=variables,
    )


def _files_named(env: Mapping[str, str], *names: str) -> list[str]:
    return [os.path.abspath(os.path.expanduser(env[name])) for name in names if env.get(name)]
