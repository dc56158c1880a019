"""The checks that the probe runs on a service. `catalog` lists them and runs them."""
