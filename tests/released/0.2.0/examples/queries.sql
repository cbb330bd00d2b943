-- When did latency rise, and where? A first column that is a time draws a chart.
select time_bucket(interval 10 minutes, _time), request.path, quantile_cont(latency_ms, 0.95)
from http_logs group by all order by all;

-- Which orders were never paid?
select distinct order_id from orders o where not exists (from payments p where p.order.id = o.order_id);

-- What sells?
select item.sku, sum(item.qty) as sold from orders, unnest(items) t(item) group by all order by sold desc;
