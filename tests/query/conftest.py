from tests.support.captures import search_of, workers

__all__ = ["search_of", "workers"]
