"""Accounting for the listener, network and HTTP filters that a request passes through."""

import re
from collections.abc import Iterable, Sequence

from receipt_gap_workflow.configs.draft import Draft
from receipt_gap_workflow.configs.envoy import fields
from receipt_gap_workflow.configs.messages import Message, canonical, names, walk

# A filter's kind is the last part of its package, as in envoy.extensions.filters.http.cors.
_HARMLESS = names("""
    http_connection_manager upstream_codec cors grpc_web grpc_stats grpc_http1_bridge
    grpc_http1_reverse_bridge grpc_json_transcoder connect_grpc_bridge compressor decompressor gzip
    set_metadata set_filter_state ip_tagging stateful_session tap original_src health_check
    alternate_protocols_cache tls_inspector http_inspector original_dst proxy_protocol sni_cluster
    dynamic_forward_proxy sni_dynamic_forward_proxy
""")
_ONLY_REFUSE = names("""
    local_ratelimit local_rate_limit ratelimit rate_limit rate_limit_quota adaptive_concurrency
    admission_control connection_limit rbac jwt_authn api_key_auth basic_auth csrf cdn_loop buffer
    body_size_limit
""")
_ISTIO_TELEMETRY = re.compile(r"istio[._](metadata_exchange|stats|alpn|authn|stackdriver)")
_KIND_IN_TYPE = re.compile(
    r"/envoy\.(?:extensions|config)\.filters?\.(?:http|network|listener)\.(\w+)"
)
_KIND_IN_NAME = re.compile(r"envoy\.(?:filters\.)?(?:(?:http|network|listener)\.)?(\w+)")


def check_filters(filters: Iterable[Message], scopes: Sequence[Message], draft: Draft) -> None:
    """Account for a chain of filters, and for the settings that a route gives them.

    `scopes` are the messages that may have `typed_per_filter_config`, with the narrowest first.
    """
    overrides: dict[str, list[Message]] = {}
    for scope in scopes:
        for name, node in scope.entries("typed_per_filter_config").items():
            overrides.setdefault(name, []).append(Message(node))
    for each in filters:
        name = each.text("name")
        narrowest = overrides[name][0] if name in overrides else each
        if not narrowest.flag("disabled"):
            _check_filter(name, _config_of(each), each, draft)
    for name, configs in overrides.items():
        if not configs[0].flag("disabled"):
            for config in configs:
                is_wrapped = config.text("@type").endswith(".FilterConfig") and "config" in config
                settings = config.child("config") if is_wrapped else config
                _check_filter(name, settings, config, draft)


def check_header_changes(scope: Message, draft: Draft) -> None:
    """Account for the headers that a route, or a message around it, adds or removes."""
    for option in scope.children("request_headers_to_add"):
        _check_added(option, draft)
    draft.account_for_removed_headers(scope, "request_headers_to_remove")
    draft.account_for_removed_headers(scope, "internal_only_headers")


def transcodes_paths(manager: Message) -> bool:
    """Return whether a connection manager chooses the route again for a request's gRPC path."""
    for each in manager.children("http_filters"):
        config = _config_of(each)
        is_transcoder = _kind_of(each.text("name"), config) == "grpc_json_transcoder"
        if is_transcoder and not config.flag("match_incoming_request_route"):
            return True
    return False


def _config_of(any_filter: Message) -> Message:
    return any_filter.child("typed_config" if "typed_config" in any_filter else "config")


def _check_added(option: Message, draft: Draft) -> None:
    draft.account_for_added_header(option.child("header").scalar("key").text(), option.node)


def _kind_of(name: str, config: Message) -> str:
    """Envoy chooses a filter by its config's type, and by its name only if there is no type."""
    type_url = config.text("type_url") or config.text("@type")
    if type_url and not type_url.endswith(".FilterConfig"):
        match = _KIND_IN_TYPE.search(type_url)
    else:
        match = _KIND_IN_NAME.fullmatch(name)
    return match[1] if match else ""


def _check_filter(name: str, config: Message, at: Message, draft: Draft) -> None:
    kind = _kind_of(name, config)
    if "type_url" in config:
        config = config.child("value")  # A TypedStruct holds the real config there.
    if kind in ("", "wasm") and _ISTIO_TELEMETRY.fullmatch(name):
        return
    if "config_discovery" in at:
        draft.cannot_model(name, at.node, "is a filter whose config comes from a server", kind)
    elif kind == "router":
        _check_router(config, draft)
    elif kind == "fault":
        _check_fault(name, config, draft)
    elif kind == "header_mutation":
        _check_header_mutation(config, draft)
    elif canonical(kind) in _ONLY_REFUSE:
        draft.limits.append(name or kind)
        _check_limiters_headers(config, draft)
    elif canonical(kind) not in _HARMLESS:
        danger = "is a filter that may change, delay or repeat the request"
        draft.cannot_model(name or kind, at.node, danger, kind)


def _check_router(config: Message, draft: Draft) -> None:
    draft.account_for(config, fields.ROUTER)
    if config.flag("respect_expected_rq_timeout"):
        danger = "replaces the route's timeout with the calling proxy's"
        draft.cannot_model("respect_expected_rq_timeout", config.node, danger)
    check_filters(config.children("upstream_http_filters"), [], draft)


def _check_fault(name: str, config: Message, draft: Draft) -> None:
    """Istio always adds this filter, with no fault set."""
    if config.has_any("delay", "response_rate_limit"):
        draft.cannot_model(name, config.node, "delays the request or its answer", "fault")
    elif "abort" in config:
        draft.limits.append(name)


def _check_header_mutation(config: Message, draft: Draft) -> None:
    draft.account_for(config, fields.HEADER_MUTATION_FILTER)
    draft.account_for(config.child("mutations"), fields.HEADER_MUTATIONS)
    for mutation in config.child("mutations").children("request_mutations"):
        draft.account_for(mutation, fields.HEADER_MUTATION)
        draft.account_for_removed_headers(mutation, "remove")
        if "append" in mutation:
            _check_added(mutation.child("append"), draft)


def _check_limiters_headers(config: Message, draft: Draft) -> None:
    """A rate limit or a JWT check can also add headers to a request that it lets through."""
    for option in config.children("request_headers_to_add_when_not_enforced"):
        _check_added(option, draft)
    for provider in walk(config.child("providers"), skipping=()):
        for claim in provider.children("claim_to_headers"):
            draft.account_for_added_header(claim.text("header_name"), claim.node)
