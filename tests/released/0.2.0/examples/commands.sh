k2tui streams create orders --http --retention 3d
k2tui streams create orders_dlq
k2tui streams update orders_dlq --http
k2tui streams ls
k2tui subs create billing --start earliest -s orders
k2tui subs ls -s orders
k2tui subs rm --prefix bill --older-than 7d -s orders --yes
printf '%s\n' '{"id":1,"amount":20}' '{"id":2,"amount":250}' |
  k2tui produce -s orders --header event-type=order.created
printf '\377\376' | k2tui produce -s orders --raw
k2tui tail -s orders --since 10m --limit 1 --headers
k2tui replay -s orders --since 2h -f 'amount>100'
k2tui replay -s orders --json > orders.ndjson
k2tui replay --all-streams --since 1h -o csv --columns id,amount
k2tui replay --file orders.ndjson --top event-type
k2tui replay --file orders.ndjson --describe
k2tui tail -s orders --since 1m -f id=2 --timeout 30s --limit 1 --fail-if-empty   # an assertion for CI
k2tui status --max-lag 5000
echo '{"id":3}' | k2tui produce -s orders_dlq --header k2kit-dlq-error=timeout
k2tui redrive -s orders_dlq --to orders -f k2kit-dlq-error~timeout --dry-run
k2tui redrive -s orders_dlq --to orders -f k2kit-dlq-error~timeout --rate 100 --yes
k2tui doctor --stream orders
