"""Following one request through a VirtualService and the DestinationRules beside it."""

import re
from collections.abc import Iterator, Sequence

from receipt_gap_workflow.configs import retries
from receipt_gap_workflow.configs.draft import Draft, Fields, duration
from receipt_gap_workflow.configs.istio.destinations import read_destination
from receipt_gap_workflow.configs.istio.resources import Resources
from receipt_gap_workflow.configs.istio.routes import HttpRoute, http_routes
from receipt_gap_workflow.configs.messages import Message
from receipt_gap_workflow.configs.routes import read_chosen
from receipt_gap_workflow.reading.document import Node

_DEFAULT_CONDITIONS = "connect-failure,refused-stream,unavailable,cancelled"
_DEFAULT_RETRIES = 2
_GATEWAY_HOST = re.compile("(e|in)gress-?gateway")

_VIRTUAL_SERVICE = Fields(read="hosts gateways http", harmless="tls tcp export_to")
_HTTP_ROUTE = Fields(
    read="name match route delegate timeout retries headers fault",
    harmless="rewrite cors_policy mirror_percent mirror_percentage",
    unmodelled=dict.fromkeys(("mirror", "mirrors"), "sends copies of the request"),
)
_RETRIES = Fields(
    read="attempts per_try_timeout retry_on backoff",
    harmless="retry_remote_localities retry_ignore_previous_hosts",
)
_FAULT = Fields(read="delay", limits="abort")
_ROUTE_DESTINATION = Fields(read="destination headers", harmless="weight")
_DESTINATION = Fields(read="host subset port")
_HEADERS = Fields(read="request", harmless="response")
_HEADER_OPERATIONS = Fields(read="set add remove")


def read(documents: Sequence[Message], wanted: Node | None, at: Node) -> Draft:
    """Read the route that `wanted` names. `at` is the file, for messages about all of it."""
    resources = Resources(documents)
    routes = http_routes(resources.virtual_services)
    if not routes:
        at.fail(
            "has no HTTP route of a VirtualService; give the file that has one. The config that "
            "Istio generates for a proxy is read by the preset envoy"
        )

    def read_route(route: HttpRoute) -> Iterator[Draft]:
        draft = Draft()
        resources.check_others(draft)
        _check_route(route, draft)
        _read_retries(route, resources, draft)
        _read_destinations(route, resources, draft)
        yield draft

    return read_chosen(routes, wanted, at, read_route)


def _check_route(route: HttpRoute, draft: Draft) -> None:
    message, service = route.message, route.service
    if "delegate" in message:
        message.child("delegate").node.fail(
            "names a VirtualService that is not in the file; add that one to the file"
        )
    for each in filter(None, (route, route.root)):
        draft.account_for(each.service.spec, _VIRTUAL_SERVICE)
        draft.account_for(each.message, _HTTP_ROUTE)
    if service.name and "hosts" not in service.spec and not route.root:
        if "retries" in message:
            draft.notes.append("The root of this delegate is taken to add no mirror or header.")
        else:
            danger = "has no hosts, so it inherits its retries from a root that is not in the file"
            draft.cannot_model(service.name, service.spec.node, danger)

    gateways = (route.root or route).service.spec.texts("gateways")
    if gateways and "mesh" not in gateways:
        draft.notes.append(
            f"The request is taken to come through the gateway {' or '.join(gateways)}. A caller "
            "inside the mesh does not use this VirtualService, and has the mesh's own retries."
        )

    fault = route.holder_of("fault").child("fault")
    if "delay" in fault:
        draft.cannot_model("fault", fault.node, "delays requests", "delay")
    draft.account_for(fault, _FAULT)
    _check_headers(route.holder_of("headers").child("headers"), draft)


def _check_headers(changes: Message, draft: Draft) -> None:
    draft.account_for(changes, _HEADERS)
    request = changes.child("request")
    draft.account_for(request, _HEADER_OPERATIONS)
    for name, node in (request.entries("set") | request.entries("add")).items():
        draft.account_for_added_header(name, node)
    draft.account_for_removed_headers(request, "remove")


def _read_retries(route: HttpRoute, resources: Resources, draft: Draft) -> None:
    route_timeout = draft.seconds(route.holder_of("timeout"), "timeout", 0)
    draft.keys["deadline"] = duration(route_timeout)
    draft.keys["timeout"] = "none"

    mesh = resources.mesh_with("default_http_retry_policy")
    policy = route.holder_of("retries").child("retries")
    if "retries" in route.holder_of("retries"):
        count = draft.count(policy, "attempts", 0)  # A block without it turns retries off.
    elif mesh:
        draft.defaults.append("the mesh's defaultHttpRetryPolicy")
        policy = mesh.child("default_http_retry_policy")
        count = draft.count(policy, "attempts", 0)
    else:
        draft.notes.append("The mesh is taken to have no defaultHttpRetryPolicy of its own.")
        count = draft.count(policy, "attempts", _DEFAULT_RETRIES)
    draft.account_for(policy, _RETRIES)
    draft.keys["attempts"] = str(1 + count)
    if not count:
        return

    per_try = draft.seconds(policy, "per_try_timeout", 0)
    draft.keys["timeout"] = duration(retries.effective_try_timeout(per_try, route_timeout, draft))
    if not policy.text("retry_on"):
        draft.defaults.append(f"retry_on {_DEFAULT_CONDITIONS}")
    words = retries.split_conditions(policy.text("retry_on", _DEFAULT_CONDITIONS))
    statuses = [int(word) for word in words if re.fullmatch("[1-5][0-9][0-9]", word)]
    conditions = [word for word in words if word not in map(str, statuses)]
    if statuses:
        conditions.append("retriable-status-codes")
    if not retries.read_conditions(conditions, statuses, draft):
        draft.keys["attempts"] = "1"
    # The receiving sidecar turns a broken connection into a 503 or UNAVAILABLE.
    draft.retries_broken = True
    base = draft.seconds(policy, "backoff", retries.DEFAULT_BASE_INTERVAL)
    retries.set_backoff(base, 10 * base, draft)


def _read_destinations(route: HttpRoute, resources: Resources, draft: Draft) -> None:
    caller = (route.root or route).service.namespace
    upstreams = []
    for share in route.message.children_or_empty("route"):
        destination = share.child("destination")
        draft.account_for(share, _ROUTE_DESTINATION)
        draft.account_for(destination, _DESTINATION)
        _check_headers(share.child("headers"), draft)
        host = destination.text("host")
        if _GATEWAY_HOST.search(host):
            danger = "is a gateway, which has retries of its own"
            draft.cannot_model(host, destination.node, danger)
        upstreams += read_destination(
            destination, route.service.resolve(host), caller, resources, draft
        )
    retries.set_upstream(upstreams, draft)
