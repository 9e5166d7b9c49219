rules:
  - {name: renew-unless-reserved, step: renew_loan, same: loan, only_if: last.get_loan.holds == 0}
  - {name: librarian-waives-big-fines, step: waive_fine, when: args.fine > 10, after: ask_librarian, severity: info}
  - {name: book-is-on-the-shelf, step: lend, only_if: 'last.get_shelf.exists(b, b.code == args.book)'}
  - {name: known-branch, step: send_to_branch, sourced: branch}
  - {name: returned-for-good, step: report_lost, not_after: check_in, same: book}
  - {name: one-hold-each, step: place_hold, at_most: 1, same: book}
  - {name: no-hammering, step: search, attempts: 2}
  - {name: students-only, step: book_room, only_if: 'last.get_reader.email.endsWith(".edu")', severity: warning}
