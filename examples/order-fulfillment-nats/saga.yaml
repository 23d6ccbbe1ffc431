apiVersion: sagaoperator.dev/v1alpha1
kind: SagaConnection
metadata: {name: bus}
spec:
  nats:
    servers: ["nats://nats:4222"]
    subscribe:
      - {topic: events.>, dead_letter: commands.dead}
---
apiVersion: sagaoperator.dev/v1alpha1
kind: SagaDefinition
metadata: {name: order-fulfillment-nats}
spec:
  name: order-fulfillment
  version: "2.0.0"
  trigger: {event: OrderPlaced, key: $.data.order_id}
  input_schema:
    type: object
    required: [order_id, item, count, account, amount]
    properties:
      order_id: {type: string}
      item: {type: string}
      count: {type: integer, minimum: 1}
      account: {type: string}
      amount: {type: integer, minimum: 1}
      country: {type: string}
  steps:
    - id: reserve-stock
      with:
        item: {from: $.input.item}
        count: {from: $.input.count}
      publish: {connection: bus, topic: commands.stock, type: ReserveStock}
      reply: {success: StockReserved, failure: StockRejected}
      timeout: 5m
      compensation:
        publish: {connection: bus, topic: commands.stock, type: ReleaseStock}
        reply: {success: StockReleased}

    - id: take-payment
      with:
        account: {from: $.input.account}
        amount: {from: $.input.amount}
      publish: {connection: bus, topic: commands.payments, type: TakePayment}
      reply: {success: PaymentTaken, failure: PaymentDeclined}
      timeout: 30s
      # If neither event comes in time, ask before refunding.
      verify:
        http: {service: payments, path: /charges/find}
      compensation:
        publish: {connection: bus, topic: commands.payments, type: RefundPayment}
        reply: {success: PaymentRefunded}
        timeout: 5m

    - id: confirm
      with:
        order_id: {from: $.input.order_id}
        country: {from: $.input.country, default: DE}
        charge: {from: $.steps.take-payment.output.data.charge}
      publish: {connection: bus, topic: commands.orders, type: ConfirmOrder}
      reply: {success: OrderConfirmed, failure: OrderRefused}
      timeout: 5m
      compensation:
        publish: {connection: bus, topic: commands.orders, type: CancelOrder}
        reply: {success: OrderCancelled}
  output:
    charge: {from: $.steps.take-payment.output.data.charge}
