workflow: shop_support
rules:
  - name: refund-at-most-what-was-paid
    step: create_refund
    same: order_id
    only_if: args.amount <= last.get_order.total
