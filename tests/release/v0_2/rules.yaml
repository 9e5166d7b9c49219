workflow: hotel_booking
rules:
  - name: look-up-first
    step: [cancel_*, "move_bookin?"]
    after: get_booking
    same: booking_id
  - name: send-a-receipt
    step: [cancel_booking, move_booking]
    then: send_receipt
    same: [booking_id, email]
  - name: ask-first
    step: [cancel_booking, move_booking]
    confirmed: true
    tolerate: 0.02
  - name: respect-a-refusal
    step: [cancel_booking, move_booking]
    unless_refused: true
  - name: one-change
    step: [cancel_booking, move_booking]
    at_most: 1
  - name: no-repeated-receipt
    step: send_receipt
    distinct: true
  - name: look-up-works
    step: get_booking
    succeeds: true
  - name: no-refunds
    step: refund
    never: true
  - name: ask-for-the-booking
    step: {says: "What is your booking number?"}
    required: true
