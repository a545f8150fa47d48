"""The worker process. It only runs the service's use cases."""
