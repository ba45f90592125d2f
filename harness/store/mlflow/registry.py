"""From a `models:/` or `runs:/` URI to one place that holds the model's files, and what is known of them.

Given such a URI itself, MLflow would resolve it on its global tracking URI, and would not say to which version.
"""

import os
import posixpath
import re
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote

from mlflow import MlflowClient
from mlflow.artifacts import download_artifacts, list_artifacts
from mlflow.exceptions import MlflowException

from harness.core.errors import HarnessError, first_line
from harness.store.base import Store
from harness.store.location import Location, locate, without_credentials
from harness.store.mlflow.connection import Connection, every_page
from harness.store.records.sources import ModelSource, ResolvedModel

RUN = re.compile(r"runs:/(?P<run_id>[^/]+)(/(?P<path>.+))?")
LOGGED_MODEL = re.compile(r"models:/(?P<model_id>[^/@]+)")
VERSION = re.compile(r"models:/(?P<name>[^/]+?)(@(?P<alias>[^/@]+)|/(?P<version>[^/]+))(/(?P<path>.+))?")
DATABRICKS_PROFILE = re.compile(r"//([^/]+)@databricks(?=/)")
# These registries hand out a version's files themselves.
REGISTRIES_WITH_FILES = ("databricks", "uc:")
# The default of MLflow's REST API.
MODELS_PER_PAGE = 50


def resolve(uri: str, store: Store) -> ResolvedModel:
    """Look the URI up in the store, and then at MLFLOW_TRACKING_URI."""
    servers = _servers(uri, store)
    causes = {}
    for number, server in enumerate(servers):
        try:
            files, sources = _Registry(server, store).look_up(uri)
            return ResolvedModel(uri, number, files, tuple(sources))
        except HarnessError:
            raise
        except Exception as error:
            causes[server] = _cause(error)
    tried = "; ".join(f"in {server}: {cause}" for server, cause in causes.items()) or "there is no store"
    raise HarnessError(
        f"Cannot fetch {uri} ({tried}). Correct the URI, or set MLFLOW_TRACKING_URI or store to where it was logged."
    )


def download(model: ResolvedModel, store: Store, scratch: Path) -> Path:
    server = _servers(model.uri, store)[model.server_number]
    places = {"tracking_uri": server.uri, "registry_uri": _registry_of(server).uri}
    try:
        return Path(download_artifacts(model.files, dst_path=str(scratch), **places))
    except Exception as error:
        raise HarnessError(
            f"Cannot fetch {model.uri} from {without_credentials(model.files)} ({_cause(error)}). "
            "Check that its files are there, and your access to them."
        ) from error


def _servers(uri: str, store: Store) -> list[Location]:
    if profile := DATABRICKS_PROFILE.search(uri):
        return [locate(f"databricks://{profile[1]}")]
    servers = [store.location] if store.persistent else []
    if os.environ.get("MLFLOW_TRACKING_URI") and locate(None).uri != store.location.uri:
        servers.append(locate(None))
    return servers


def _registry_of(server: Location) -> Location:
    uri = os.environ.get("MLFLOW_REGISTRY_URI")
    return locate(uri) if uri else server


def _cause(error: Exception) -> str:
    return without_credentials(first_line(error))[:200]


class _Registry:
    """One tracking server, with its registry of models."""

    def __init__(self, server: Location, store: Store) -> None:
        self._server = server
        self._registry = _registry_of(server)
        self._store = store
        if not all(Connection(location).exists for location in {server, self._registry}):
            raise LookupError("there is no store")
        self._client = MlflowClient(server.uri, self._registry.uri)

    def look_up(self, uri: str) -> tuple[str, list[ModelSource]]:
        """The URI of the model's files, and what it stands for."""
        plain = DATABRICKS_PROFILE.sub("", uri).rstrip("/")
        if plain.startswith("mlflow-artifacts:"):
            if not list_artifacts(plain, tracking_uri=self._server.uri):
                raise LookupError("there are no such files")
            return plain, []
        if parts := VERSION.fullmatch(plain):
            version = self._version(parts["name"], parts["alias"], parts["version"])
            logged = LOGGED_MODEL.fullmatch(version.source or "")
            source = self._source(uri, version, version.run_id, logged["model_id"] if logged else version.model_id)
            return _joined(self._files_of(version), parts["path"]), [source]
        files, run_id, model_id = self._unregistered(plain)
        versions = self._versions_of(run_id, model_id, {plain, files}) or [None]
        return files, [self._source(uri, version, run_id, model_id) for version in versions]

    def _version(self, name: str, alias: str | None, suffix: str) -> Any:
        if alias:
            return self._client.get_model_version_by_alias(name, alias)
        if suffix.isdecimal():
            return self._client.get_model_version(name, suffix)
        # Stages are deprecated, but their URIs still work.
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            latest = self._client.get_latest_versions(name, None if suffix.lower() == "latest" else [suffix])
        if not latest:
            raise LookupError(f"{name} has no version that is {suffix}")
        return max(latest, key=lambda version: int(version.version))

    def _files_of(self, version: Any) -> str:
        if self._registry.uri.startswith(REGISTRIES_WITH_FILES):
            return f"models:/{version.name}/{version.version}"
        files = self._client.get_model_version_download_uri(version.name, version.version)
        return self._unregistered(files)[0] if files.startswith(("runs:", "models:")) else files

    def _unregistered(self, uri: str) -> tuple[str, str | None, str | None]:
        """The files, run id and model id behind the URI of a logged model or of a run's folder."""
        if parts := LOGGED_MODEL.fullmatch(uri):
            model = self._client.get_logged_model(parts["model_id"])
            return model.artifact_location, model.source_run_id, model.model_id
        parts = RUN.fullmatch(uri)
        if not parts:
            raise HarnessError(
                f"{uri} is no model's URI. Write models:/NAME/VERSION, models:/NAME@ALIAS, models:/ID or runs:/ID/PATH."
            )
        run = self._client.get_run(parts["run_id"]).info
        name, _, rest = (parts["path"] or "").partition("/")
        # Since MLflow 3 a run's models lie apart from its files. Older servers do not know this search.
        with suppress(MlflowException):
            search = {"experiment_ids": [run.experiment_id], "filter_string": f"name = '{name}'"}
            for model in every_page(self._client.search_logged_models, page_size=MODELS_PER_PAGE, **search):
                if model.source_run_id == run.run_id:
                    return _joined(model.artifact_location, rest), run.run_id, model.model_id
        return _joined(run.artifact_uri, parts["path"]), run.run_id, None

    def _versions_of(self, run_id: str | None, model_id: str | None, uris: set[str]) -> list[Any]:
        """The versions that were registered from these files."""
        model_uri = f"models:/{model_id}"
        condition = f"run_id = '{run_id}'" if run_id else f"source_path = '{model_uri}'"
        try:
            versions = every_page(self._client.search_model_versions, filter_string=condition)
        except MlflowException:
            # A server need not have a registry, and Unity Catalog searches by name only.
            return []
        return [version for version in versions if version.source in {*uris, model_uri}]

    def _source(self, uri: str, version: Any, run_id: str | None, model_id: str | None) -> ModelSource:
        name, number = (version.name, str(version.version)) if version else ("", "")
        pages = []
        if version:
            pages.append((f"version {number}", self._registry, f"#/models/{quote(name, safe='')}/versions/{number}"))
        # A version outlives its run and its logged model.
        if model_id:
            with suppress(MlflowException):
                experiment = self._client.get_logged_model(model_id).experiment_id
                pages.append(("logged model", self._server, f"#/experiments/{experiment}/models/{model_id}"))
        if run_id:
            with suppress(MlflowException):
                experiment = self._client.get_run(run_id).info.experiment_id
                pages.append(("run", self._server, f"#/experiments/{experiment}/runs/{run_id}"))
        links = []
        for label, server, page in pages:
            if server.uri == self._store.location.uri:
                links.append(f"[{label}]({page})")
            elif server.address:
                links.append(f"[{label}]({server.address}/{page})")
        return ModelSource(
            uri=uri, name=name, version=number, run_id=run_id or "", model_id=model_id or "", links=tuple(links)
        )


def _joined(root: str, path: str | None) -> str:
    if not path:
        return root
    return posixpath.join(root, quote(path) if root.startswith("file:") else path)
