# Model-written rules for the policy of tau-bench's airline (Sierra, MIT), with one rule for each clause.
# That policy fixes the present at 2024-05-15 15:00. A real agent's would come from the metadata or a tool.
rules:
  - name: user-agrees-to-changes
    step: [book_reservation, update_reservation_*]
    confirmed: true

  # Booking
  - name: user-id-before-booking
    step: book_reservation
    sourced: user_id
  - name: ask-for-the-trip
    step: book_reservation
    after: {says: ["Is this a one-way or a round trip?", "Please provide the trip type, origin and destination."]}
  - name: bookable-flights-only
    step: book_reservation
    only_if: >-
      args.flights.all(f, calls.exists(c,
        c.tool == "search_direct_flight" && c.result.exists(r, r.flight_number == f.flight_number)
        || c.tool == "search_onestop_flight" && c.result.exists(legs, legs.exists(r, r.flight_number == f.flight_number))))
  - name: five-passengers
    step: book_reservation
    only_if: size(args.passengers) <= 5
  - name: passengers-as-given
    step: book_reservation
    sourced: [first_name, last_name]
  - name: one-certificate
    step: book_reservation
    only_if: size(args.payment_methods.filter(p, p.payment_id.startsWith("certificate"))) <= 1
  - name: one-credit-card
    step: book_reservation
    only_if: size(args.payment_methods.filter(p, p.payment_id.startsWith("credit_card"))) <= 1
  - name: three-gift-cards
    step: book_reservation
    only_if: size(args.payment_methods.filter(p, p.payment_id.startsWith("gift_card"))) <= 3
  - name: payment-from-the-profile
    step: book_reservation
    only_if: args.payment_methods.all(p, p.payment_id in last.get_user_details.payment_methods)
  - name: free-bags-by-tier
    step: book_reservation
    only_if: >-
      args.total_baggages - args.nonfree_baggages <= size(args.passengers) * {
        "regular": {"basic_economy": 0, "economy": 1, "business": 2},
        "silver": {"basic_economy": 1, "economy": 2, "business": 3},
        "gold": {"basic_economy": 2, "economy": 3, "business": 3}
      }[last.get_user_details.membership][args.cabin]
  - name: offer-insurance
    step: book_reservation
    when: args.insurance == "no"
    after: {says: "Would you like to add travel insurance?"}

  # Changes
  - name: look-up-before-change
    step: update_reservation_*
    after: get_reservation_details
    same: reservation_id
  - name: basic-economy-keeps-its-flights
    step: update_reservation_flights
    same: reservation_id
    when: last.get_reservation_details.cabin == "basic_economy" && args.cabin == "basic_economy"
    only_if: >-
      args.flights.all(f, last.get_reservation_details.flights.exists(old,
        old.flight_number == f.flight_number && old.date == f.date))
  - name: same-origin
    step: update_reservation_flights
    same: reservation_id
    when: args.flights[0].flight_number != last.get_reservation_details.flights[0].flight_number
    only_if: >-
      calls.exists(c, c.tool.startsWith("search_") && c.args.origin == last.get_reservation_details.origin
        && c.args.date == args.flights[0].date)
  - name: same-destination
    step: update_reservation_flights
    same: reservation_id
    when: >-
      !last.get_reservation_details.flights.exists(f, f.flight_number == args.flights[size(args.flights) - 1].flight_number)
    only_if: >-
      calls.exists(c, c.tool.startsWith("search_") && c.args.destination == (
        last.get_reservation_details.flight_type == "one_way"
        ? last.get_reservation_details.destination : last.get_reservation_details.origin))
  - name: bags-are-only-added
    step: update_reservation_baggages
    same: reservation_id
    only_if: args.total_baggages >= last.get_reservation_details.total_baggages
  - name: as-many-passengers
    step: update_reservation_passengers
    same: reservation_id
    only_if: size(args.passengers) == size(last.get_reservation_details.passengers)
  - name: no-certificate-for-a-change
    step: update_reservation_flights
    only_if: args.payment_id.startsWith("gift_card") || args.payment_id.startsWith("credit_card")

  # Cancelling
  - name: known-reservation
    step: cancel_reservation
    sourced: reservation_id
  - name: ask-for-the-reason
    step: cancel_reservation
    after: {says: ["What is the reason for the cancellation?", "Please provide the reason for cancellation."]}
  - name: may-be-cancelled
    step: cancel_reservation
    same: reservation_id
    only_if: >-
      date("2024-05-15T15:00") <= date(last.get_reservation_details.created_at) + days(1)
      || last.get_reservation_details.cabin == "business"
      || last.get_reservation_details.insurance == "yes"
      || last.update_reservation_flights.cabin == "business"
  - name: not-yet-flown
    step: cancel_reservation
    same: reservation_id
    only_if: last.get_reservation_details.flights.all(f, date(f.date) >= date("2024-05-15"))

  # Compensation
  - name: who-is-compensated
    step: send_certificate
    only_if: >-
      last.get_user_details.membership in ["silver", "gold"]
      || last.get_reservation_details.insurance == "yes"
      || last.get_reservation_details.cabin == "business"
  - name: amount-by-passengers
    step: send_certificate
    only_if: args.amount / size(last.get_reservation_details.passengers) in [50, 100]
  - name: a-delay-is-compensated-after-a-change
    step: send_certificate
    when: args.amount == 50 * size(last.get_reservation_details.passengers)
    after: [update_reservation_flights, cancel_reservation]
