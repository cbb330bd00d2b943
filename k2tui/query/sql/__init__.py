"""SQL over captures, by DuckDB. Start at database.py, which runs queries; questions.py writes them."""
