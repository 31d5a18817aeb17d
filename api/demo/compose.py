"""The compose stack's seeding job: `python -m api.demo.compose`."""

import sys
from http import HTTPStatus

from botocore.exceptions import BotoCoreError, ClientError
from dulwich.client import HTTPUnauthorized
from dulwich.errors import GitProtocolError, NotGitRepository
from pydantic import Field, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from api.demo import seed
from api.demo.content import Addresses

_SERVER_ERRORS = (
    OSError,
    BotoCoreError,
    ClientError,
    GitProtocolError,
    HTTPUnauthorized,
    NotGitRepository,
)


class SeedSettings(BaseSettings):
    """Each field is read from the environment variable `SEED_` plus its name in capitals."""

    model_config = SettingsConfigDict(env_prefix="SEED_", hide_input_in_errors=True)

    git_url: str
    git_user: str
    git_password: str = Field(repr=False)
    charts_url: str
    bucket_url: str
    bucket_user: str
    bucket_password: str = Field(repr=False)


def main() -> None:
    try:
        settings = SeedSettings()
        addresses = Addresses(settings.git_url, settings.charts_url, settings.bucket_url)
        git = seed.Login(settings.git_user, settings.git_password)
        _create_in_gitea(addresses.git, git)
        seed.seed(addresses, git, seed.Login(settings.bucket_user, settings.bucket_password))
    except (ValidationError, *_SERVER_ERRORS) as error:
        sys.exit(f"seeding failed: {error}")
    print("Seeded", *addresses, sep="\n  ")


def _create_in_gitea(url: str, login: seed.Login) -> None:
    server, _, name = url.removesuffix(".git").rsplit("/", 2)
    repository = {"name": name, "private": False, "default_branch": "main"}
    response = seed.post(f"{server}/api/v1/user/repos", json=repository, auth=login)
    if response.status_code != HTTPStatus.CONFLICT:
        response.raise_for_status()


if __name__ == "__main__":
    main()
