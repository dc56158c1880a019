"""What each field on a request's path through Envoy can do. The names are those of Envoy 1.40."""

from receipt_gap_workflow.configs.draft import Fields

_HEADER_CHANGES = "request_headers_to_add request_headers_to_remove"
_RESPONSE_HEADERS = "response_headers_to_add response_headers_to_remove"
_BUFFER_LIMITS = "per_request_buffer_limit_bytes request_body_buffer_limit"
_MIRRORS = {"request_mirror_policies": "sends copies of the request"}
_TYPED_POLICY = {"retry_policy_typed_config": "hands retries to an extension"}
_REDIRECTS = "sends the request again after a redirect"

BOOTSTRAP = Fields(
    read="static_resources layered_runtime",
    harmless="""
        admin node node_context_params dynamic_resources cluster_manager hds_config flags_path
        stats_sinks deferred_stat_options stats_config stats_flush_interval stats_flush_on_admin
        stats_eviction_interval watchdog watchdogs tracing enable_dispatcher_stats header_prefix
        stats_server_version_override use_tcp_for_dns_lookups dns_resolution_config
        typed_dns_resolver_config bootstrap_extensions fatal_actions config_sources
        default_config_source default_socket_interface certificate_provider_instances
        inline_headers perf_tracing_file_path default_regex_engine xds_delegate_extension
        xds_config_tracker_extension listener_manager application_log_config
        grpc_async_client_manager_config memory_allocator_manager enable_worker_cpu_affinity
    """,
    limits="overload_manager",
)
RUNTIME = Fields(read="layers")
RUNTIME_LAYER = Fields(
    read="static_layer admin_layer",
    harmless="name",
    unmodelled=dict.fromkeys(
        ("disk_layer", "rtds_layer"), "can change the limits and waits of retries at run time"
    ),
)
LISTENER = Fields(
    read="filter_chains default_filter_chain listener_filters api_listener",
    harmless="""
        name address additional_addresses stat_prefix stats_matcher filter_chain_matcher
        use_original_dst metadata deprecated_v1 drain_type listener_filters_timeout
        continue_on_listener_filters_timeout transparent freebind socket_options
        tcp_fast_open_queue_length traffic_direction udp_listener_config connection_balance_config
        reuse_port enable_reuse_port access_log tcp_backlog_size bind_to_port internal_listener
        max_connections_to_accept_per_socket_event enable_mptcp ignore_global_conn_limit
        bypass_overload_manager tcp_keepalive
    """,
    limits="per_connection_buffer_limit_bytes per_connection_buffer_high_watermark_timeout",
)
FILTER_CHAIN = Fields(
    read="filters",
    harmless="""
        name filter_chain_match use_proxy_proto metadata transport_socket tls_context
        transport_socket_connect_timeout
    """,
)
CONNECTION_MANAGER = Fields(
    read="""
        route_config rds scoped_routes http_filters common_http_protocol_options
        stream_idle_timeout local_reply_config use_remote_address preserve_external_request_id
        strip_matching_host_port strip_any_host_port
    """,
    harmless="""
        codec_type stat_prefix add_user_agent tracing http1_safe_max_connection_duration
        http_protocol_options http2_protocol_options http3_protocol_options server_name
        server_header_transformation scheme_header_transformation stream_flush_timeout
        drain_timeout drain_timeout_jitter delayed_close_timeout access_log idle_timeout
        access_log_flush_interval flush_access_log_on_new_request access_log_options
        xff_num_trusted_hops original_ip_detection_extensions internal_address_config
        skip_xff_append via generate_request_id always_set_request_id_in_response
        forward_client_cert_details set_current_client_cert_details forward_client_cert_matcher
        proxy_100_continue represent_ipv4_remote_address_as_ipv4_mapped_ipv6 upgrade_configs
        normalize_path merge_slashes path_with_escaped_slashes_action request_id_extension
        stream_error_on_invalid_http_message path_normalization_options strip_trailing_host_dot
        proxy_status_config append_x_forwarded_port append_local_overload forward_proto_config
        add_proxy_protocol_connection_state record_route_resolution_stats
    """,
    limits="request_timeout request_headers_timeout max_request_headers_kb",
    unmodelled=dict.fromkeys(
        ("early_header_mutation_extensions", "typed_header_validation_config"),
        "can change the request's headers",
    ),
)
_CONNECTION_OPTIONS = """
    idle_timeout max_connection_duration max_connection_duration_jitter max_requests_per_connection
"""
DOWNSTREAM_HTTP_OPTIONS = Fields(
    read="max_stream_duration headers_with_underscores_action",
    harmless=_CONNECTION_OPTIONS,
    limits="max_headers_count max_response_headers_kb",
)
UPSTREAM_HTTP_OPTIONS = Fields(
    harmless=f"{_CONNECTION_OPTIONS} headers_with_underscores_action",
    limits="max_headers_count max_response_headers_kb",
    unmodelled={"max_stream_duration": "resets a slow try, which can cause a retry"},
)
ROUTE_CONFIGURATION = Fields(
    read=f"""
        virtual_hosts typed_per_filter_config internal_only_headers ignore_port_in_host_matching
        {_HEADER_CHANGES}
    """,
    harmless=f"""
        name most_specific_header_mutations_wins validate_clusters metadata
        max_direct_response_body_size_bytes cluster_specifier_plugins {_RESPONSE_HEADERS}
    """,
    unmodelled={
        **_MIRRORS,
        "vhds": "fetches virtual hosts that are not in the file",
        "vhost_header": "changes which virtual host is chosen",
        "ignore_path_parameters_in_path_matching": "changes which route is chosen",
    },
)
VIRTUAL_HOST = Fields(
    read=f"""
        domains routes matcher retry_policy hedge_policy typed_per_filter_config {_HEADER_CHANGES}
    """,
    harmless=f"""
        name require_tls virtual_clusters cors include_request_attempt_count metadata
        include_attempt_count_in_response include_is_timeout_retry_header {_RESPONSE_HEADERS}
    """,
    limits=f"rate_limits {_BUFFER_LIMITS}",
    unmodelled=_MIRRORS | _TYPED_POLICY,
)
ROUTE = Fields(
    read=f"match route typed_per_filter_config {_HEADER_CHANGES}",
    harmless=f"name metadata decorator tracing stat_prefix {_RESPONSE_HEADERS}",
    limits=_BUFFER_LIMITS,
)
ROUTE_ACTION = Fields(
    read="""
        timeout idle_timeout max_stream_duration max_grpc_timeout retry_policy hedge_policy
        priority cluster cluster_header weighted_clusters cluster_specifier_plugin
        inline_cluster_specifier_plugin
    """,
    harmless="""
        cluster_not_found_response_code metadata_match hash_policy prefix_rewrite regex_rewrite
        path_rewrite path_rewrite_policy host_rewrite host_rewrite_literal host_rewrite_header
        host_rewrite_path_regex auto_host_rewrite append_x_forwarded_host cors upgrade_configs
        early_data_policy include_vh_rate_limits flush_timeout grpc_timeout_offset
    """,
    limits="rate_limits",
    unmodelled={
        **_MIRRORS,
        **_TYPED_POLICY,
        "internal_redirect_policy": _REDIRECTS,
        "internal_redirect_action": _REDIRECTS,
        "max_internal_redirects": _REDIRECTS,
    },
)
MAX_STREAM_DURATION = Fields(
    read="max_stream_duration grpc_timeout_header_max", harmless="grpc_timeout_header_offset"
)
WEIGHTED_CLUSTERS = Fields(
    read="clusters", harmless="total_weight runtime_key_prefix header_name use_hash_policy"
)
CLUSTER_WEIGHT = Fields(
    read=f"name cluster_header typed_per_filter_config {_HEADER_CHANGES}",
    harmless=f"weight metadata_match host_rewrite_literal {_RESPONSE_HEADERS}",
)
RETRY_POLICY = Fields(
    read="""
        retry_on num_retries per_try_timeout per_try_idle_timeout retry_back_off
        retriable_status_codes
    """,
    harmless="""
        retry_priority retry_host_predicate host_selection_retry_max_attempts retriable_headers
    """,
    limits="retriable_request_headers",
    unmodelled={
        "rate_limited_retry_back_off": "waits as long as the answer's headers ask",
        "retry_options_predicates": "lets an extension change each retry",
        "refresh_cluster_on_retry": "can send a retry to another cluster",
    },
)
RETRY_BACK_OFF = Fields(read="base_interval max_interval")
HEDGE_POLICY = Fields(read="hedge_on_per_try_timeout initial_requests additional_request_chance")
ROUTER = Fields(
    read="upstream_http_filters respect_expected_rq_timeout",
    harmless="""
        dynamic_stats start_child_span upstream_log upstream_log_options suppress_envoy_headers
        suppress_grpc_request_failure_code_stats reject_connect_request_early_data
    """,
    limits="strict_check_headers",
)
HEADER_MUTATION_FILTER = Fields(read="mutations", harmless="most_specific_header_mutations_wins")
HEADER_MUTATIONS = Fields(
    read="request_mutations",
    harmless="response_mutations response_trailers_mutations request_trailers_mutations formatters",
    unmodelled={"query_parameter_mutations": "changes the query, which may hold the key"},
)
HEADER_MUTATION = Fields(
    read="remove append",
    unmodelled={"remove_on_match": "removes headers, one of which may hold the key"},
)
CLUSTER = Fields(
    read="""
        connect_timeout circuit_breakers outlier_detection cluster_type load_assignment filters
        common_http_protocol_options typed_extension_protocol_options
    """,
    harmless="""
        name type alt_stat_name stats_matcher transport_socket transport_socket_matches
        transport_socket_matcher tls_context eds_cluster_config hosts lb_policy
        max_requests_per_connection upstream_http_protocol_options http_protocol_options
        http2_protocol_options dns_refresh_rate dns_jitter dns_failure_refresh_rate respect_dns_ttl
        dns_lookup_family dns_resolvers use_tcp_for_dns_lookups dns_resolution_config
        typed_dns_resolver_config wait_for_warm_on_init cleanup_interval upstream_bind_config
        lb_subset_config ring_hash_lb_config maglev_lb_config original_dst_lb_config
        least_request_lb_config round_robin_lb_config common_lb_config metadata protocol_selection
        upstream_connection_options close_connections_on_host_health_failure
        ignore_health_on_host_removal load_balancing_policy lrs_server lrs_report_endpoint_metrics
        track_timeout_budgets track_cluster_stats preconnect_policy
        connection_pool_per_downstream_connection
    """,
    limits="""
        health_checks per_connection_buffer_limit_bytes
        per_connection_buffer_high_watermark_timeout queuing_policies
    """,
    unmodelled={"upstream_config": "hands the request to an extension"},
)
CLUSTER_HTTP_OPTIONS = Fields(
    read="common_http_protocol_options http_filters",
    harmless="""
        upstream_http_protocol_options explicit_http_config use_downstream_protocol_config
        auto_config hash_policy
    """,
    limits="header_validation_config outlier_detection",
    unmodelled={**_MIRRORS, "retry_policy": "is the cluster's, and replaces the route's"},
)
CIRCUIT_BREAKERS = Fields(read="thresholds", limits="per_host_thresholds")
THRESHOLDS = Fields(
    read="priority max_retries retry_budget",
    harmless="track_remaining",
    limits="max_connections max_pending_requests max_requests max_connection_pools",
)
RETRY_BUDGET = Fields(read="budget_percent min_retry_concurrency budget_interval")
