"""The environment variables that configure an installation. docs/settings.md explains each."""

import re
from pathlib import Path
from typing import Annotated, Literal, Self, TypeVar

from platformdirs import user_data_path
from pydantic import BeforeValidator, Field, ValidationError, field_validator, model_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from learning.errors import UserError

_Kind = TypeVar("_Kind", bound="Configuration")
_AnyCase = BeforeValidator(str.lower)
_STORAGE_URL = re.compile(r"s3:/(/\w[\w.-]*)+", re.ASCII)


def _variable_for(field_name: str) -> str:
    return f"TRACEWHEEL_{field_name.upper()}"


class Configuration(BaseSettings):
    """Each field is read from `TRACEWHEEL_` and its name. An empty variable counts as unset."""

    model_config = SettingsConfigDict(
        alias_generator=_variable_for, case_sensitive=True, env_ignore_empty=True
    )

    home: Path = Field(default_factory=lambda: user_data_path("tracewheel"))
    secret_key: str = ""
    hosts: Annotated[list[str], NoDecode] = Field(default_factory=list)

    database_url: str = Field("", alias="DATABASE_URL")
    broker_url: str = Field("filesystem://localhost", alias="CELERY_BROKER_URL")
    stranded_seconds: int = Field(60, ge=10)

    storage_url: str = ""
    adapter_folder: str = ""
    adapter_wait_seconds: float = Field(60, ge=1, le=3600)

    base_model: str = "HuggingFaceTB/SmolLM2-135M-Instruct"
    embedder: str = "sentence-transformers/all-MiniLM-L6-v2"
    entailment_model: str = "MoritzLaurer/DeBERTa-v3-base-mnli-fever-anli"
    upstream: str = ""

    judge_url: str = ""
    judge_model: str = ""
    judge_api_key: str = ""

    oidc_issuer: str = ""
    oidc_client_id: str = ""
    oidc_client_secret: str = ""

    when_disk_full: Annotated[Literal["serve", "refuse"], _AnyCase] = "serve"
    metrics_token: str = ""
    log_format: Annotated[Literal["text", "json"], _AnyCase] = "text"
    log_level: Annotated[Literal["warning", "info", "error"], _AnyCase] = "warning"

    @field_validator("hosts", mode="before")
    @classmethod
    def _split_hosts(cls, value: str | list[str]) -> list[str]:
        if isinstance(value, list):
            return value
        hosts = [host.strip() for host in value.split(",") if host]
        if any(re.search(r"[/\s]", host) for host in hosts):
            raise UserError("TRACEWHEEL_HOSTS takes host names between commas, with no https://.")
        return hosts

    @field_validator("storage_url")
    @classmethod
    def _check_storage_url(cls, url: str) -> str:
        url = url.strip().rstrip("/")
        if url and not _STORAGE_URL.fullmatch(url):
            raise UserError(
                "TRACEWHEEL_STORAGE_URL must be s3://BUCKET/PREFIX, in letters, digits, dots, "
                "hyphens and underscores. The server's address goes in AWS_ENDPOINT_URL, and its "
                "keys in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
            )
        return url

    @field_validator("adapter_folder")
    @classmethod
    def _check_adapter_folder(cls, folder: str) -> str:
        # vLLM would look for a relative path on the Hugging Face Hub.
        if folder and not folder.startswith("/"):
            raise UserError("TRACEWHEEL_ADAPTER_FOLDER must be an absolute path.")
        return folder.rstrip("/")

    @model_validator(mode="after")
    def _check_pairs(self) -> Self:
        for first, second in (("judge_url", "judge_model"), ("oidc_issuer", "oidc_client_id")):
            if bool(getattr(self, first)) != bool(getattr(self, second)):
                raise UserError(
                    f"Set both {_variable_for(first)} and {_variable_for(second)}, or neither."
                )
        return self


class PostgresConfiguration(Configuration):
    """Adds what is read, and so checked, only where the database is PostgreSQL."""

    database_connections: int = Field(16, ge=4)


def read_configuration() -> Configuration:
    return _read(Configuration)


def read_postgres_configuration() -> PostgresConfiguration:
    return _read(PostgresConfiguration)


def _read(kind: type[_Kind]) -> _Kind:
    """Read the environment, and name the first variable that has a wrong value."""
    try:
        return kind()
    except ValidationError as error:
        cause = error.errors()[0]
        variable = cause["loc"][0]
        problem = cause["msg"].removeprefix("Input ")
        raise UserError(f"{variable} {problem}.") from None
