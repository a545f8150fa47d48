"""The HTTP API. It only translates between requests and the service's use cases."""
