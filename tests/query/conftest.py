from tests.support.captures import search_of, stream_of, workers

__all__ = ["search_of", "stream_of", "workers"]
