"""The RQ worker. It only runs the service's use cases."""
