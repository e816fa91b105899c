pipelines:
  sales:
    from: orders
    time: ts
    where: status != "test"
    key: [region]
    window: {size: 60s, every: 1s}
    aggregate:
      orders: count()
      revenue: sum(price * qty)
      largest_order: max(price * qty)
      refund_rate: count_if(refund) / orders
      average_order: revenue / orders
