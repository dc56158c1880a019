"""Reading Istio's resources. The rules follow its source, since Istio is not run in the tests."""
