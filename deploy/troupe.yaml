# A first pipeline, to replace with your own. docs/pipelines.md has the settings.
pipelines:
  sales:
    from: orders
    time: ts
    key: [region]
    window: {size: 60s, every: 1s}
    aggregate:
      orders: count()
      revenue: sum(price * qty)
