"""Sorting the documents of a file into Istio's kinds of resource."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from receipt_gap_workflow.configs.draft import Draft
from receipt_gap_workflow.configs.messages import Message

_CLUSTER_SUFFIX = ".svc.cluster.local"
_HARMLESS_KINDS = (
    *("VirtualService", "DestinationRule", "IstioOperator", "Gateway", "Sidecar", "ServiceEntry"),
    *("WorkloadEntry", "WorkloadGroup", "PeerAuthentication", "Telemetry", "ProxyConfig"),
)
_PATCHING_KINDS = ("EnvoyFilter", "WasmPlugin")
_RETRY_FIELDS = ("attempts", "per_try_timeout", "retry_on")
_ROUTE_FIELDS = ("route", "retries", "match", "timeout")


class Resource(NamedTuple):
    """One Kubernetes resource. `document` is all of it, with its metadata."""

    kind: str
    name: str
    namespace: str
    spec: Message
    document: Message

    def resolve(self, host: str) -> str:
        """Return a host's full name. A name with no dot is in the resource's own namespace."""
        if "." in host or host in ("*", ""):
            return host
        return f"{host}.{self.namespace}{_CLUSTER_SUFFIX}"


def namespace_of(host: str) -> str | None:
    """Return the namespace in a Kubernetes service's full name, or None for any other host."""
    match = re.fullmatch(rf"[^.]+\.([^.*]+){re.escape(_CLUSTER_SUFFIX)}", host)
    return match[1] if match else None


def short_names(host: str) -> list[str]:
    """Return the names by which a caller can reach a host, with the full one first."""
    if not namespace_of(host) or host.startswith("*"):
        return [host]
    labels = host.split(".")
    return [host, *(".".join(labels[:count]) for count in (3, 2, 1))]


class Resources:
    """All the resources in a file. A fragment is completed to the resource that it is part of."""

    def __init__(self, documents: Sequence[Message]) -> None:
        as_written = list(map(_resource, documents))
        namespace = _usual_namespace(as_written)
        self._all = [each._replace(namespace=each.namespace or namespace) for each in as_written]
        self.virtual_services = self._of_kind("VirtualService")
        self.destination_rules = self._of_kind("DestinationRule")
        self.mesh_configs = [each.spec for each in self._of_kind("MeshConfig")]
        self.mesh_configs += [
            each.spec.child(*path, "mesh_config")
            for each in self._of_kind("IstioOperator")
            for path in ((), ("values",))
        ]

    def _of_kind(self, kind: str) -> list[Resource]:
        return [resource for resource in self._all if resource.kind == kind]

    def mesh_with(self, name: str) -> Message | None:
        """Return the mesh config that has this field, if the file has one."""
        return next((mesh for mesh in self.mesh_configs if name in mesh), None)

    def check_others(self, draft: Draft) -> None:
        """Account for Istio's other resources, which may apply to any route."""
        for resource in self._all:
            kind, node = resource.kind, resource.document.node
            is_istios = "istio.io/" in resource.document.text("api_version")
            if kind == "AuthorizationPolicy" and resource.spec.text("action") == "CUSTOM":
                danger = "asks another service, which may delay the request or change its headers"
                draft.cannot_model(kind, node, danger, resource.name)
            elif kind in ("AuthorizationPolicy", "RequestAuthentication"):
                draft.limits.append(kind)
            elif kind in _PATCHING_KINDS or (is_istios and kind not in _HARMLESS_KINDS):
                draft.cannot_model(kind, node, "may change anything in the proxy", resource.name)
            elif kind in ("HTTPRoute", "GRPCRoute"):
                danger = "is a route of the Gateway API, which the request may take instead"
                draft.cannot_model(kind, node, danger, resource.name)


def _usual_namespace(resources: Sequence[Resource]) -> str:
    """Return the namespace of the resources that state none. They are applied together."""
    services = [each for each in resources if each.kind == "VirtualService"]
    rules = [each for each in resources if each.kind == "DestinationRule"]
    stated = [each.namespace for each in services]
    implied = [namespace_of(host) for each in services for host in each.spec.texts("hosts")]
    implied += [namespace_of(each.spec.text("host")) for each in rules if not each.namespace]
    return next(filter(None, stated + implied), "default")


def _resource(document: Message) -> Resource:
    """Read a document as a resource. A fragment has no `kind`, so its fields have to tell."""
    spec = document.child("spec") if "spec" in document else document
    kind = document.text("kind")
    if not kind:
        if "http" in spec:
            kind = "VirtualService"
        elif "host" in spec:
            kind = "DestinationRule"
        elif document.is_under("mesh") or "default_http_retry_policy" in spec:
            kind = "MeshConfig"
        elif "mesh_config" in spec:
            kind = "IstioOperator"
        elif spec.has_any(*_ROUTE_FIELDS):
            kind, spec = "VirtualService", document.nested_in("http")
        elif spec.has_any(*_RETRY_FIELDS):
            kind, spec = "VirtualService", document.nested_in("http", "retries")
    metadata = document.child("metadata")
    return Resource(kind, metadata.text("name"), metadata.text("namespace"), spec, document)
