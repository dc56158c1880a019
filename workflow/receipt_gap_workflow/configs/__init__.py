"""Reading a layer from the config that a proxy or a client is deployed with."""
