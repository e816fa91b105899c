# Every setting that is part of a definition hash.
topics:
  changes: {format: debezium}
devices:
  jt808: {listen: "127.0.0.1:8808"}
sources:
  rows: {database: "postgres://user:password@127.0.0.1/shop", table: orders}
pipelines:
  tumbling: {from: orders, time: ts, window: {size: 1m}, aggregate: {n: count()}}
  sliding: {from: orders, time: ts, key: [region, shop.id], to: out, window: {size: 60s, every: 1s}, aggregate: {n: count()}}
  sessions: {from: orders, time: ts, window: {gap: 30m}, aggregate: {n: count()}}
  days: {from: orders, time: ts, timezone: Asia/Shanghai, dates: day-first, window: {size: 7d, every: 1d}, aggregate: {n: count()}}
  seven_days: {from: orders, time: ts, timezone: "+08:00", window: {size: 7d}, aggregate: {n: count()}}
  dedupe: {from: orders, time: ts, dedupe: order_id, window: {size: 1m}, aggregate: {n: count()}}
  dedupe_keep: {from: orders, time: ts, dedupe: order_id, window: {size: 1m, keep: 1h}, aggregate: {n: count()}}
  upsert: {from: carts, time: ts, upsert: [shop, id], window: {size: 1m}, aggregate: {n: count()}}
  upsert_by_key: {from: baskets, time: ts, upsert: true, window: {size: 1m}, aggregate: {n: count()}}
  debezium: {from: changes, time: ts, window: {size: 1m}, aggregate: {total: sum(price)}}
  detected: {from: cdc, time: after.ts, window: {size: 1m}, aggregate: {total: sum(after.price)}}
  polled: {from: rows, time: ts, window: {size: 1m}, aggregate: {n: count()}}
  roll_up: {from: tumbling.windows, window: {size: 1h}, aggregate: {n: sum(n)}}
  reports: {from: telemetry, time: time, key: [device], window: {size: 1d}, aggregate: {top: max(speed)}}
  formulas:
    from: orders
    time: ts
    where: not (status in ["test", 'void']) && (qty ?? 1) >= 2 || $env["unit price"] != null and !(a or b)
    window: {size: 1h}
    aggregate:
      revenue: sum(price * qty - -1.50 % 2 + items[0].tax / 3)
      share: count_if(lower(note) contains "gift" or upper(note) startsWith "A" or note endsWith "z") / count(note)
      choice: "avg(refund ? abs(price) : 0)"
      sets: distinct(user) + approx_distinct(user) + percentile(price, 0.99)
      range: max(price) - min(price) + first(qty) + last(qty)
alarms:
  hot: {from: readings, time: ts, key: [boiler], when: temp > 105, for: 30s}
  refunds: {from: sliding, when: n > 1}
  fenced: {from: telemetry, outside: sites}
  silent: {from: telemetry, silent_for: 30m}
