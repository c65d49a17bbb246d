"""ferrule serve: HTTP in front of a plan or an engine. It needs the extra `serve`."""
