# The stored state beside this file belongs to these definitions. Nothing may expire as it ages.
topics:
  orders: &kept {partitions: 2, retention: forever}
  rows: *kept
  readings: *kept
  telemetry: *kept
  alarms: *kept
  sales.windows: *kept
  stock.windows: *kept

pipelines:
  sales:
    from: orders
    time: ts
    key: [region]
    dedupe: id
    window: &minute {size: 1m, idle: 100ms, keep: 1h}
    aggregate:
      n: count()
      total: sum(price)
      most: max(price)
      buyers: distinct(buyer)
      about: approx_distinct(buyer)
      median: percentile(price, 0.5)
      opener: first(buyer)
  stock:
    from: rows
    time: ts
    upsert: id
    window: *minute
    aggregate: {n: count(), total: sum(qty)}

alarms:
  hot: {from: readings, key: machine, time: ts, when: heat > 100, clear_when: heat < 90}
  left_site: {from: telemetry, outside: sites}

devices:
  jt808: {listen: "${DEVICES:-127.0.0.1:0}"}
