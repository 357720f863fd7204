"""Read Claude's settings files."""

from pathlib import Path
from typing import Any

import msgspec

from aicli_core.api import Refused


class Permissions(msgspec.Struct):
    deny: list[str] = []


class LoginAndModel(msgspec.Struct, rename="camel", omit_defaults=True):
    api_key_helper: Any = None
    aws_auth_refresh: Any = None
    aws_credential_export: Any = None
    gcp_auth_refresh: Any = None
    model: Any = None
    model_overrides: Any = None
    effort_level: Any = None


class Settings(LoginAndModel):
    permissions: Permissions = msgspec.field(default_factory=Permissions)
    env: dict[str, Any] = {}

    @property
    def variables(self) -> dict[str, str]:
        return {name: str(value) for name, value in self.env.items()}


def read(path: Path) -> Settings:
    try:
        return msgspec.json.decode(path.read_text("utf-8-sig").strip() or "{}", type=Settings)
    except (FileNotFoundError, NotADirectoryError):
        return Settings()
    except (OSError, ValueError, msgspec.DecodeError) as error:
        raise Refused(
            f"Cannot read the deny rules in {path}: {error}. Fix or remove that file."
        ) from None
