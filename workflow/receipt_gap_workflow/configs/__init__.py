"""Reading a layer's retry settings from the deployed config of Envoy, Istio or gRPC.

A reader follows one request through the config, and skips nothing silently. Each setting on the
request's path is modelled, or known to be harmless, or listed as an assumption because it can only
refuse requests. Any other setting stops the read, unless the user has accepted it with `ignore`.
"""
