# The card is declined above 1000, so the hotel and then the flight are cancelled.
# The steps only print what they would do.
#
#   kubectl apply -f examples/compensated
#   saga run trip --input city=Lisbon --input price:=1200 --watch
#   saga test examples/compensated --input city=Lisbon --input price:=900 --probe examples/compensated/probe.sh
apiVersion: sagaoperator.dev/v1alpha1
kind: SagaDefinition
metadata:
  name: trip
spec:
  version: "1.0.0"
  input_schema:
    type: object
    required: [city, price]
    properties:
      city: {type: string}
      price: {type: integer, minimum: 1, maximum: 1000000}
  defaults:
    job: {image: "busybox:stable"}
  steps:
    - id: book-flight
      with:
        city: {from: $.input.city}
      job:
        script: printf 'booked a flight to %s\n' "$SAGA_IN_CITY"
      compensation:
        job:
          script: printf 'cancelled the flight to %s\n' "$SAGA_IN_CITY"

    - id: book-hotel
      with:
        city: {from: $.input.city}
      job:
        script: printf 'booked a hotel in %s\n' "$SAGA_IN_CITY"
      compensation:
        job:
          script: printf 'cancelled the hotel in %s\n' "$SAGA_IN_CITY"

    - id: charge-card
      with:
        price: {from: $.input.price}
      job:
        # Exit 65 means "no, and I changed nothing": the step is neither retried nor undone.
        script: |
          if [ "$SAGA_IN_PRICE" -gt 1000 ]; then echo "card declined"; exit 65; fi
          echo "charged $SAGA_IN_PRICE"
      compensation:
        job:
          script: echo "refunded $SAGA_IN_PRICE"
