k2tui sql 'select status, count(*) from payments group by all' --since 1d

k2tui sql 'select count(*) as failed from records' -s orders -s payments -f timeout --json

k2tui sql 'from orders' -o parquet > orders.parquet

k2tui replay -s http_logs --since 6h -f 'response.status>=500' --explain

k2tui replay -s http_logs --since 6h --patterns message

k2tui replay -s orders --since 2h -f 'event-type=payment.failed amount>100'

k2tui subs prune -s orders --dry-run             # the evidence only
k2tui subs prune --all-streams --older-than 3d --yes

k2tui replay -s orders --since 1h --json > orders.ndjson
k2tui replay --file orders.ndjson -f 'amount>100' --count
