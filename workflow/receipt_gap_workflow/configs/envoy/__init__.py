"""Reading Envoy's config: a bootstrap file, a /config_dump, or any part of one."""
