"""What there is to find in the demo. None of it depends on the clock or on the story's scale.

A time is in minutes before the demo started.
"""

ORDERS = "orders"
DEAD_LETTERS = "orders_dlq"
PUBLIC_STREAM = "clicks"
PUBLIC_STREAM_CONSUMER = "sessions"
GZIP_STREAM = "invoices"
BINARY_STREAM = "sensors"
FULL_STREAM = "inventory"

# A customer asks what became of this order.
ORDER_ID = 481516
ORDER_MINUTES_AGO = 90
ORDER_EVENTS = ("order.created", "payment.failed", "payment.succeeded", "order.shipped")

# A release got a quarter of the traffic, failed its payments and was rolled back.
VERSION_HEADER = "producer-version"
BAD_VERSION = "4.12.0"
SPIKE_MINUTES_AGO = (560, 470)
SPIKE_ERROR = "invalid 3DS signature"

# The only record of `orders` that is not valid JSON holds up one consumer.
HEALTHY_CONSUMER = "analytics"
STUCK_CONSUMER = "billing"
POISON_MINUTES_AGO = 40
RECORDS_BEFORE_POISON = 37  # in the batch that the stuck consumer cannot ack
POISON = b'{"order_id":481503,"amount":NaN,"currency":"EUR","method":"voucher","reason":"returned in part"}'

# What one consumer gave up on, by the start of `k2kit-dlq-error`. Only time-outs succeed when redriven.
DEAD_LETTERING_CONSUMER = "fulfilment"
ATTEMPTS = 3
TIMEOUT_ERROR = "TimeoutError: the warehouse did not answer"
UNKNOWN_SKU_ERROR = "LookupError: no product has the SKU"
NO_POSTCODE_ERROR = "ValueError: the address has no postcode"
OUTAGE_MINUTES_AGO = (70, 60)  # within a replay of the last two hours

# The full stream's 100 subscriptions are 94 abandoned ones and these, which a clean-up must leave.
ABANDONED = 94
FULL_STREAM_CONSUMERS = ("restock", "search-index", "warehouse-sync")
COLLEAGUES_TAIL = "k2kit-tail-7be04c1d"  # three days old, and still being read
RECENT_LEAKS = ("k2kit-tail-e52a90f3", "k2kit-replay-0c6d71ab")  # under a day old
