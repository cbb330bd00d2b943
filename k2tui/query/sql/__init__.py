"""SQL over captures, by DuckDB. These names write SQL, and database.py runs it."""

from k2tui.query.sql.questions import measure_sql
from k2tui.query.sql.spelling import sql_field, sql_name, sql_text, table_name

__all__ = ["measure_sql", "sql_field", "sql_name", "sql_text", "table_name"]
