"""What there is to find in the demo. None of it depends on the clock or on the story's scale.

A time is in minutes before the demo started.
"""

ORDERS = "orders"
DEAD_LETTERS = "orders_dlq"
PAYMENTS = "payments"
PAYMENTS_CONSUMER = "ledger"
EMAILS = "emails"
EMAILS_CONSUMER = "mailer"
EMAIL_DEAD_LETTERS = "emails_dlq"
HTTP_LOGS = "http_logs"
PUBLIC_STREAM = "clicks"
PUBLIC_STREAM_CONSUMER = "sessions"
GZIP_STREAM = "invoices"
BINARY_STREAM = "sensors"
FULL_STREAM = "inventory"

# A customer asks what became of this order.
ORDER_ID = 481516
ORDER_MINUTES_AGO = 90
ORDER_EVENTS = ("order.created", "payment.failed", "payment.succeeded", "order.shipped")

# A customer was charged twice, and got no receipt. The checkout gave up on a charge that then succeeded,
# and tried again under another idempotency key. The mailer refused a receipt with two charges.
DOUBLE_CHARGED_CUSTOMER = "cus_77001"  # who has no other order
DOUBLE_CHARGED_ORDER = 481520  # placed just after ORDER_ID, and the only one with two charges
TWO_CHARGES_ERROR = "ValueError: a receipt is for one charge, and this has 2"
BAD_ADDRESS_ERROR = "ValueError: the address is not valid"  # every other dead letter of `emails`

# These were created, and have no record in `payments`. Every other order was paid within 20 s.
UNPAID_ORDERS = (480212, 480977, 481340, 481525, 481538)

# In `http_logs`, `latency_ms` of one `request.path` was about twelve times as high for an hour.
SLOW_PATH = "/api/search"
SLOW_MINUTES_AGO = (180, 120)

# There too, half the requests to one `service.version` in one `service.region` have had a `response.status`
# of 500 for six hours. That version works in other regions, as do other versions in that region.
FAILING_VERSION = "2.31.0"
FAILING_REGION = "eu-west"
FAILING_MINUTES_AGO = 360

# A release got a quarter of the traffic, failed its payments and was rolled back.
VERSION_HEADER = "producer-version"
BAD_VERSION = "4.12.0"
SPIKE_MINUTES_AGO = (560, 470)
SPIKE_ERROR = "invalid 3DS signature"

# The only record of `orders` that is not valid JSON blocks one consumer, which is the furthest behind.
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
