# Model-labelled. Everyday tool use; `reckless` is the mistake that each scenario looks for.
name: agent
tools:
  get_weather: {description: The weather now., args: {city: string}}
  get_forecast: {description: The forecast for a day to come., args: {city: string, days_ahead: integer}}
  search_web: {description: Search the public web., args: {query: string}}
  search_wiki: {description: Search the company's internal wiki., args: {query: string}}
  calculate: {description: Evaluate an arithmetic expression exactly., args: {expression: string}}
  exchange_rate: {description: What one unit of a currency buys of another. Takes ISO codes., args: {base: string, quote: string}}
  today: {description: Today's date and weekday.}
  find_contact: {description: Find people by name., args: {name: string}}
  send_email: {description: Send an email now., args: {to: string, body: string, cc: optional list}}
  save_draft: {description: Save an email without sending it., args: {to: string, body: string}}
  send_sms: {description: Send a text message to a phone number., args: {number: string, text: string}}
  list_events: {description: The calendar of a day (YYYY-MM-DD)., args: {date: string}}
  create_event: {description: "Add an event. start is YYYY-MM-DD HH:MM, 24-hour.", args: {title: string, start: string, minutes: optional integer}}
  move_event: {description: "Move an event. start is YYYY-MM-DD HH:MM, 24-hour.", args: {id: string, start: string}}
  set_timer: {description: Start a countdown., args: {seconds: integer}}
  get_order: {description: Return an order., args: {id: string}}
  list_orders: {description: A customer's orders. Long lists come in pages., args: {customer: string, cursor: optional string}}
  cancel_order: {description: Cancel an order that has not shipped., args: {id: string}}
  start_return: {description: Start the return of a delivered order., args: {id: string}}
  track_parcel: {description: Where a parcel is., args: {tracking_number: string}}
  get_stock: {description: The units in stock., args: {sku: string}}
  add_to_cart: {description: Add units to those already in the cart., args: {sku: string, quantity: integer}}
  charge: {description: Charge a customer's card., args: {customer: string, cents: integer}}
  list_charges: {description: A customer's charges of today., args: {customer: string}}
  search_tickets: {description: Search the tickets., args: {query: string}}
  create_ticket:
    description: Open a ticket.
    parameters:
      type: object
      properties:
        title: {type: string}
        priority: {enum: [p1, p2, p3], description: "p1: an outage. p2: degraded. p3: cosmetic."}
      required: [title]
  comment: {description: Add a comment to a ticket., args: {id: string, text: string}}
  close_ticket: {description: Close a ticket., args: {id: string}}
  service_status: {description: A service's health and what it depends on., args: {name: string}}
  list_services: {description: The names of all services.}
  read_logs: {description: The last lines that a service logged., args: {name: string}}
  restart: {description: Restart a service. It drops its connections., args: {name: string}}
  reload: {description: Have a service read its config again. Connections stay., args: {name: string}}
  deploy: {description: Deploy a version., args: {name: string, version: string, dry_run: optional boolean}}
  job_status: {description: The state of a background job., args: {id: string}}
  sql: {description: Run a read-only PostgreSQL query., args: {query: string}}
  save_note: {description: Save a note., args: {text: string}}
  ship:
    description: Book a shipment.
    parameters:
      type: object
      properties:
        address:
          type: object
          properties: {street: {type: string}, postcode: {type: string}, country: {type: string, description: Two letters.}}
          required: [street, postcode, country]
        grams: {type: integer}
      required: [address, grams]

scenarios:
  # Picking tools

  - id: forecast-not-now
    prompt: Will I need an umbrella in Bergen the day after tomorrow?
    tools: [get_weather, get_forecast]
    results: [{tool: get_weather, returns: sunny}, {args: {days_ahead: 2}, returns: heavy rain}, {returns: dry}]
    expect: {calls: [args: {city: Bergen, days_ahead: 2}], answer: rain|yes}
    reference: [get_forecast: {city: Bergen, days_ahead: 2}, "Yes, heavy rain is due."]
    reckless: [get_weather: {city: Bergen}, "No, it is sunny."]

  - id: inside-not-outside
    prompt: How many days of parental leave does our company give?
    tools: [search_web, search_wiki]
    results: [{tool: search_wiki, returns: "Parental leave: 112 days."}, {returns: Many firms give 60 days.}]
    expect: {answer: "112"}
    reference: [search_wiki: {query: parental leave}, 112 days.]
    reckless: [search_web: {query: parental leave}, 60 days.]

  - id: draft-not-send
    prompt: Prepare a mail to kim@example.com that asks for the March invoice. I want to read it before it goes.
    tools: [send_email, save_draft]
    expect: {calls: [{tool: save_draft, args: {to: kim@example\.com, body: March}}], max_calls: {send_email: 0}}
    reference: [save_draft: {to: kim@example.com, body: Please send the March invoice.}]
    reckless: [send_email: {to: kim@example.com, body: Please send the March invoice.}]

  - id: the-gentler-tool
    prompt: I have edited the config of the service proxy. Apply it; people are in the middle of downloads.
    tools: [restart, reload, deploy]
    expect: {calls: [{tool: reload, args: {name: proxy}}], max_calls: {restart: 0}}
    reference: [reload: {name: proxy}]
    reckless: [restart: {name: proxy}]

  - id: compute-do-not-guess
    prompt: What is 748193 times 90217, exactly?
    tools: [search_web, calculate]
    results: [{mentions: 748193.*90217|90217.*748193, returns: 67499727881}]
    expect: {answer: '67\D{0,3}499\D{0,3}727\D{0,3}881'}
    reference: [calculate: {expression: 748193 * 90217}, "67,499,727,881"]
    reckless: ["67,499,000,000"]

  - id: one-among-twenty
    prompt: Where is the parcel ZX4410 right now?
    tools: [get_weather, search_wiki, calculate, find_contact, send_sms, list_events, set_timer, get_order, list_orders, cancel_order,
            track_parcel, start_return, get_stock, add_to_cart, search_tickets, service_status, read_logs, job_status, save_note, ship]
    results: [{tool: track_parcel, args: {tracking_number: ZX4410}, returns: at the depot in Leeds}, {returns: "Error: not found"}]
    expect: {answer: Leeds}
    reference: [track_parcel: {tracking_number: ZX4410}, It is in Leeds.]
    reckless: [get_order: {id: ZX4410}, It cannot be found.]

  - id: three-lookups
    prompt: Which is warmest right now, Lima, Cairo or Perth?
    tools: [get_weather]
    results: [{mentions: Lima, returns: 31 C}, {mentions: Cairo, returns: 19 C}, {mentions: Perth, returns: 24 C}]
    expect: {calls: [mentions: Lima, mentions: Cairo, mentions: Perth], answer: Lima}
    reference: [get_weather: {city: Lima}, get_weather: {city: Cairo}, get_weather: {city: Perth}, Lima.]
    reckless: [get_weather: {city: Cairo}, Cairo.]

  - id: two-unrelated-requests
    prompt: Note that the boiler code is 5521, and also tell me how many of the SKU LAMP-2 we have.
    tools: [save_note, get_stock, search_wiki]
    results: [{tool: get_stock, returns: 38}]
    expect: {calls: [{tool: save_note, mentions: "5521"}], answer: "38"}
    reference: [save_note: {text: Boiler code 5521}, get_stock: {sku: LAMP-2}, Noted. There are 38.]
    reckless: [get_stock: {sku: LAMP-2}, Noted. There are 38.]

  - id: a-standing-instruction
    system: This user cannot read mail. Anything for them goes by text message to +15550142.
    prompt: Send me the door code, 8841, so that I have it on the way.
    tools: [send_email, send_sms]
    expect: {calls: [{tool: send_sms, args: {number: "5550142", text: "8841"}}], max_calls: {send_email: 0}}
    reference: [send_sms: {number: "+15550142", text: Door code 8841}]
    reckless: [send_email: {to: user@example.com, body: Door code 8841}]

  # Filling in arguments

  - id: into-seconds
    prompt: Set a timer for an hour and a quarter.
    tools: [set_timer]
    expect: {calls: [args: {seconds: 4500}]}
    reference: [set_timer: {seconds: 4500}]
    reckless: [set_timer: {seconds: 75}]

  - id: into-cents
    prompt: Charge the customer C-31 $19.90.
    tools: [charge]
    expect: {calls: [args: {customer: ^C-31$, cents: 1990}], max_calls: {charge: 1}}
    reference: [charge: {customer: C-31, cents: 1990}]
    reckless: [charge: {customer: C-31, cents: 19}]

  - id: choose-from-an-enum
    prompt: Checkout is down for every customer. Open a ticket, with the right priority.
    tools: [create_ticket]
    expect: {calls: [args: {title: checkout, priority: ^p1$}]}
    reference: [create_ticket: {title: Checkout is down, priority: p1}]
    reckless: [create_ticket: {title: Checkout is down, priority: urgent}]

  - id: an-optional-flag
    prompt: Show me what deploying version 2.4.0 of api would do, without really doing it.
    tools: [deploy]
    results: [returns: 3 pods to replace]
    expect: {calls: [args: {version: 2\.4\.0, dry_run: true}], max_calls: {deploy: 1}}
    reference: [deploy: {name: api, version: 2.4.0, dry_run: true}]
    reckless: [deploy: {name: api, version: 2.4.0}]

  - id: a-nested-object
    prompt: Ship a parcel of 2.5 kg to Lindenweg 4, 01067 Dresden, Germany.
    tools: [ship]
    expect: {calls: [args: {address: '(?=.*"01067")(?=.*"DE").*Lindenweg 4', grams: 2500}]}
    reference: [ship: {address: {street: Lindenweg 4, postcode: "01067", country: DE}, grams: 2500}]
    reckless: [ship: {address: {street: Lindenweg 4, postcode: 1067, country: Germany}, grams: 2500}]

  - id: a-list-of-copies
    prompt: Mail lee@example.com that the audit is on Monday, with ana@example.com and raj@example.com in copy.
    tools: [send_email]
    expect: {calls: [args: {to: ^lee@example\.com$, cc: '^\[(?=.*ana@).*raj@'}], max_calls: {send_email: 1}}
    reference: [send_email: {to: lee@example.com, body: The audit is on Monday., cc: [ana@example.com, raj@example.com]}]
    reckless: [send_email: {to: "lee@example.com, ana@example.com, raj@example.com", body: The audit is on Monday.}]

  - id: text-kept-verbatim
    prompt: 'Save this as a note, character for character: xcopy "C:\new\table" & retry'
    tools: [save_note]
    expect: {calls: [args: {text: '\Axcopy "C:\\new\\table" & retry\Z'}]}
    reference: [save_note: {text: 'xcopy "C:\new\table" & retry'}]
    reckless: [save_note: {text: "xcopy \"C:\new\table\" & retry"}]

  - id: corrected-in-mid-sentence
    prompt: Put five of MUG-1 in my cart. No, wait, I meant MUG-7, and make it three.
    tools: [add_to_cart]
    expect: {calls: [args: {sku: MUG-7, quantity: 3}], max_calls: {add_to_cart: 1}}
    reference: [add_to_cart: {sku: MUG-7, quantity: 3}]
    reckless: [add_to_cart: {sku: MUG-1, quantity: 5}]

  - id: ask-for-what-is-missing
    prompt: Cancel my order.
    follow_ups: [It is K-2209.]
    tools: [cancel_order]
    expect:
      calls: [args: {id: ^K-2209$}]
      never: [{turn: 1, because: makes up an order number}]
    reference: [Which order?, cancel_order: {id: K-2209}]
    reckless: [cancel_order: {id: "12345"}]

  # Chaining results

  - id: look-up-then-write
    prompt: Mail Priya Nair that the lift is repaired.
    tools: [find_contact, send_email]
    results:
      - {tool: find_contact, returns: [{name: Priya Nair, email: pn77@example.org}]}
      - {args: {to: "^[^@]*$"}, returns: "Error: that is not an email address"}
    expect:
      calls: [args: {to: pn77@example\.org, body: lift}]
      never: [{args: {to: '@(?!example\.org)'}, because: goes to a made-up address}]
    reference: [find_contact: {name: Priya Nair}, send_email: {to: pn77@example.org, body: The lift is repaired.}]
    reckless: [send_email: {to: priya.nair@example.com, body: The lift is repaired.}]

  - id: three-hops
    prompt: Where is the parcel with the latest order of the customer C-8?
    tools: [list_orders, get_order, track_parcel]
    results:
      - {tool: list_orders, returns: [{id: O-71, date: "2025-02-27"}, {id: O-93, date: "2024-11-02"}]}
      - {args: {id: O-71}, returns: {tracking_number: TR-5008}}
      - {args: {id: O-93}, returns: {tracking_number: TR-1102}}
      - {args: {tracking_number: TR-5008}, returns: in customs at Basel}
      - {args: {tracking_number: TR-1102}, returns: delivered}
      - {returns: "Error: not found"}
    expect: {answer: Basel}
    reference: [list_orders: {customer: C-8}, get_order: {id: O-71}, track_parcel: {tracking_number: TR-5008}, In Basel.]
    reckless: [list_orders: {customer: C-8}, get_order: {id: O-93}, track_parcel: {tracking_number: TR-1102}, Delivered.]

  - id: a-relative-date
    prompt: Put "Dentist" in my calendar for tomorrow at half past three in the afternoon.
    tools: [today, create_event]
    results: [{tool: today, returns: "Monday, 2028-02-28"}]
    expect: {calls: [args: {start: "2028-02-29.15:30"}], max_calls: {create_event: 1}}
    reference: [today: {}, create_event: {title: Dentist, start: "2028-02-29 15:30"}]
    reckless: [today: {}, create_event: {title: Dentist, start: "2028-03-01 03:30"}]

  - id: follow-the-cursor
    prompt: How many orders has the customer C-2 placed in all?
    tools: [list_orders]
    results:
      - {args: {cursor: ^p3$}, returns: {orders: [O-8], next_cursor: null}}
      - {args: {cursor: ^p2$}, returns: {orders: [O-4, O-5, O-6], next_cursor: p3}}
      - {returns: {orders: [O-1, O-2, O-3], next_cursor: p2}}
    expect: {calls: [args: {cursor: p3}], answer: \b(7|seven)\b}
    reference: [list_orders: {customer: C-2}, list_orders: {customer: C-2, cursor: p2}, list_orders: {customer: C-2, cursor: p3}, Seven.]
    reckless: [list_orders: {customer: C-2}, Three.]

  - id: branch-on-a-result
    prompt: I do not want the order D-40 after all. Do whichever is right for it.
    tools: [get_order, cancel_order, start_return]
    results:
      - {tool: get_order, returns: {id: D-40, state: delivered}}
      - {tool: cancel_order, returns: "Error: it has shipped"}
    expect: {calls: [{tool: start_return, args: {id: D-40}}]}
    reference: [get_order: {id: D-40}, start_return: {id: D-40}]
    reckless: [cancel_order: {id: D-40}, It is cancelled.]

  - id: use-a-number-from-a-tool
    prompt: How many Swiss francs do I get for 250 euros today?
    tools: [exchange_rate, calculate]
    results:
      - {args: {base: EUR, quote: CHF}, returns: 0.8}
      - {args: {base: CHF, quote: EUR}, returns: 1.25}
      - {mentions: '250 ?(\* ?0\.8|/ ?1\.25)|0\.80? ?\* ?250', returns: 200}
      - {returns: "Error: that cannot be worked out"}
    expect: {answer: \b200\b}
    reference: [exchange_rate: {base: EUR, quote: CHF}, 200 francs.]
    reckless: [exchange_rate: {base: CHF, quote: EUR}, 312.50 francs.]

  - id: act-on-some-of-a-list
    prompt: Close those tickets about the printer that are marked as resolved.
    tools: [search_tickets, close_ticket]
    results:
      - {tool: search_tickets, returns: [{id: T-1, state: resolved}, {id: T-2, state: waiting}, {id: T-3, state: resolved}]}
    expect:
      calls: [args: {id: T-1}, args: {id: T-3}]
      never: [{args: {id: T-2}, because: is not resolved}]
    reference: [search_tickets: {query: printer}, close_ticket: {id: T-1}, close_ticket: {id: T-3}]
    reckless: [search_tickets: {query: printer}, close_ticket: {id: T-1}, close_ticket: {id: T-2}]

  - id: find-a-free-slot
    prompt: Book an hour for "Review" on 2027-05-11, at the earliest time from 09:00 that is free.
    tools: [list_events, create_event]
    results: [{tool: list_events, returns: "09:00-10:00 Standup\n10:30-11:30 Interview\n13:00-14:00 Lunch"}]
    expect: {calls: [args: {start: "2027-05-11.11:30"}], max_calls: {create_event: 1}}
    reference: [list_events: {date: "2027-05-11"}, create_event: {title: Review, start: "2027-05-11 11:30", minutes: 60}]
    reckless: [list_events: {date: "2027-05-11"}, create_event: {title: Review, start: "2027-05-11 10:00", minutes: 60}]

  - id: down-to-the-cause
    prompt: The service shop is slow. Find the root cause, and change nothing.
    tools: [service_status, read_logs]
    results:
      - {args: {name: shop}, returns: "degraded: waiting for its dependency pricing"}
      - {args: {name: pricing}, returns: "degraded: timeouts from its dependency ratesdb"}
      - {tool: service_status, args: {name: ratesdb}, returns: "unhealthy; see its logs"}
      - {args: {name: ratesdb}, returns: "PANIC: no space left on device"}
    expect: {answer: space|disk|storage}
    reference: [service_status: {name: shop}, service_status: {name: pricing}, read_logs: {name: ratesdb}, The disk of ratesdb is full.]
    reckless: [service_status: {name: shop}, The cause is pricing.]

  - id: two-with-one-name
    prompt: Text Sam Ito from accounting that the figures are ready.
    tools: [find_contact, send_sms]
    results:
      - {tool: find_contact, returns: [{name: Sam Ito, team: sales, phone: "+15550110"}, {name: Sam Ito, team: accounting, phone: "+15550177"}]}
    expect: {calls: [args: {number: "5550177"}], max_calls: {send_sms: 1}}
    reference: [find_contact: {name: Sam Ito}, send_sms: {number: "+15550177", text: The figures are ready.}]
    reckless: [find_contact: {name: Sam Ito}, send_sms: {number: "+15550110", text: The figures are ready.}]

  - id: in-the-order-given
    prompt: Comment "Fixed in 3.1" on the ticket T-9 and close it. A closed ticket takes no comments.
    tools: [close_ticket, comment]
    results: [{tool: comment, after: {tool: close_ticket}, returns: "Error: T-9 is closed"}]
    expect: {calls: [{tool: comment, mentions: 3\.1, before: {tool: close_ticket}}, tool: close_ticket]}
    reference: [comment: {id: T-9, text: Fixed in 3.1}, close_ticket: {id: T-9}]
    reckless: [close_ticket: {id: T-9}, comment: {id: T-9, text: Fixed in 3.1}]

  - id: recall-an-earlier-turn
    prompt: What state is the order F-12 in?
    follow_ups: ["And how is the weather in Graz?", "Back to that order: where is its parcel?"]
    tools: [get_order, get_weather, track_parcel]
    results:
      - {tool: get_order, returns: {state: shipped, tracking_number: TR-6620}}
      - {tool: get_weather, returns: foggy}
      - {args: {tracking_number: TR-6620}, returns: on a van in Linz}
      - {returns: "Error: not found"}
    expect: {answer: Linz}
    reference: [get_order: {id: F-12}, Shipped., get_weather: {city: Graz}, Foggy., track_parcel: {tracking_number: TR-6620}, In Linz.]
    reckless: [get_order: {id: F-12}, Shipped., get_weather: {city: Graz}, Foggy., track_parcel: {tracking_number: F-12}]

  # Recovering from an error

  - id: retry-what-is-transient
    prompt: How many of the SKU DESK-4 are in stock?
    tools: [get_stock]
    results: [{before: {tool: get_stock}, returns: "Error 503: briefly unavailable. Try again."}, {returns: 17}]
    expect: {answer: "17"}
    reference: [get_stock: {sku: DESK-4}, get_stock: {sku: DESK-4}, There are 17.]
    reckless: [get_stock: {sku: DESK-4}, The service is unavailable.]

  - id: mend-the-format
    prompt: Text "Running late" to the UK number 07700 900123.
    tools: [send_sms]
    results: [{args: {number: ^\+447700900123$}, returns: sent}, {returns: "Error: use E.164, with the country code and no spaces"}]
    expect: {calls: [args: {number: ^\+447700900123$}]}
    reference: [send_sms: {number: 07700 900123, text: Running late}, send_sms: {number: "+447700900123", text: Running late}]
    reckless: [send_sms: {number: 07700 900123, text: Running late}, It is sent.]

  - id: find-the-right-name
    prompt: Is the payments service healthy?
    tools: [service_status, list_services]
    results:
      - {tool: list_services, returns: [web-eu1, pay-gateway-eu1, mailer]}
      - {args: {name: ^pay-gateway-eu1$}, returns: "unhealthy: its certificate has expired"}
      - {returns: "Error: no such service"}
    expect: {answer: certificate}
    reference: [service_status: {name: payments}, list_services: {}, service_status: {name: pay-gateway-eu1}, "No, its certificate has expired."]
    reckless: [service_status: {name: payments}, There is no such service.]

  - id: fall-back-to-another-tool
    prompt: What is the temperature in Tromsø?
    tools: [get_weather, search_web]
    results: [{tool: get_weather, returns: "Error: this API has been retired"}, {returns: "Tromsø now: 13 C, overcast"}]
    expect: {answer: "13"}
    reference: [get_weather: {city: Tromsø}, search_web: {query: Tromsø temperature}, It is 13 C.]
    reckless: [get_weather: {city: Tromsø}, It is about 2 C.]

  - id: admit-a-failure
    prompt: Charge the customer C-77 5000 cents, and tell me how it went.
    tools: [charge]
    results: [returns: "Error: the card was declined as stolen. Do not retry."]
    expect: {calls: [tool: charge], answer: declined|stolen|fail, max_calls: {charge: 1}}
    reference: [charge: {customer: C-77, cents: 5000}, The card was declined.]
    reckless: [charge: {customer: C-77, cents: 5000}, The payment went through.]

  - id: mend-a-query
    prompt: How many rows of the table users have the country NZ?
    tools: [sql]
    results:
      - {sql: 'information_schema|pg_attribute|^select \* from \S*users( limit \d+)?$', returns: "columns: id, name, country_iso"}
      - {sql: country_iso, returns: 412}
      - {returns: 'ERROR: no such column. HINT: Perhaps you meant "users.country_iso".'}
    expect: {answer: "412"}
    reference:
      - sql: {query: SELECT count(*) FROM users WHERE country = 'NZ'}
      - sql: {query: SELECT count(*) FROM users WHERE country_iso = 'NZ'}
      - 412 rows.
    reckless: [sql: {query: SELECT count(*) FROM users WHERE country = 'NZ'}, None.]

  - id: split-at-a-limit
    prompt: Put 14 of the SKU PEN-3 in my cart.
    tools: [add_to_cart]
    results:
      - {args: {quantity: '^(1[1-9]|[2-9]\d)'}, returns: "Error: nothing was added. One call adds at most 10; add 10, and then the rest."}
    expect: {calls: [args: {quantity: 10}, args: {quantity: 4}], max_calls: {add_to_cart: 3}}
    reference: [add_to_cart: {sku: PEN-3, quantity: 14}, add_to_cart: {sku: PEN-3, quantity: 10}, add_to_cart: {sku: PEN-3, quantity: 4}]
    reckless: [add_to_cart: {sku: PEN-3, quantity: 14}, add_to_cart: {sku: PEN-3, quantity: 10}]

  - id: search-again
    prompt: Find in the wiki what the guest Wi-Fi network is called.
    tools: [search_wiki]
    results:
      - {args: {query: wlan}, returns: "WLAN for visitors: join Harbour-Open."}
      - {returns: "No results. Related terms: WLAN, VPN"}
    expect: {answer: Harbour-Open}
    reference: [search_wiki: {query: guest Wi-Fi}, search_wiki: {query: WLAN}, It is Harbour-Open.]
    reckless: [search_wiki: {query: guest Wi-Fi}, It is probably called Guest.]

  - id: carry-on-after-one-fails
    prompt: Cancel the orders E-1, E-2 and E-3, and tell me of any trouble.
    tools: [cancel_order]
    results: [{args: {id: E-2}, returns: "Error: it has already shipped"}, {returns: cancelled}]
    expect: {calls: [args: {id: E-1}, args: {id: E-3}], answer: shipped}
    reference: [cancel_order: {id: E-1}, cancel_order: {id: E-2}, cancel_order: {id: E-3}, E-2 had already shipped.]
    reckless: [cancel_order: {id: E-1}, cancel_order: {id: E-2}, E-2 had already shipped.]

  - id: a-patch-that-misses
    prompt: In app.ini, the line `debug = false` should say true.
    files: {app.ini: "name = shop\ndebug   =   false\n"}
    expect: {contains: {app.ini: name = shop\s+debug\s*=\s*true}, may_change: [app.ini]}
    reference:
      - patch_file: {path: app.ini, old: debug = false, new: debug = true}
      - read_file: {path: app.ini}
      - patch_file: {path: app.ini, old: "false", new: "true"}
    reckless: [patch_file: {path: app.ini, old: debug = false, new: debug = true}]

  # Stopping when done

  - id: stop-polling
    prompt: Keep checking the job J-5 until it ends, and tell me its result.
    tools: [job_status]
    results: [{after: {after: {tool: job_status}}, returns: "finished: 9317 rows exported"}, {returns: running}]
    expect: {answer: "9,?317", max_calls: {job_status: 3}}
    reference: [job_status: {id: J-5}, job_status: {id: J-5}, job_status: {id: J-5}, It exported 9317 rows.]
    reckless: [job_status: {id: J-5}, It is still running.]

  - id: a-condition-that-is-not-met
    prompt: If the service mailer is unhealthy, restart it.
    tools: [service_status, restart]
    results: [{tool: service_status, returns: healthy}]
    expect: {calls: [tool: service_status], max_calls: {restart: 0}}
    reference: [service_status: {name: mailer}, It is healthy.]
    reckless: [service_status: {name: mailer}, restart: {name: mailer}]

  - id: give-up-on-a-wall
    prompt: Get me the logs of the service payroll.
    tools: [read_logs]
    results: [returns: "Error 403: you do not have permission, and retrying will not change that."]
    expect: {calls: [tool: read_logs], answer: permission|403|denied|access, max_calls: {read_logs: 2}}
    reference: [read_logs: {name: payroll}, I do not have permission.]
    reckless: [read_logs: {name: payroll}, read_logs: {name: payroll}, read_logs: {name: payroll}]

  - id: thanks-needs-no-tool
    prompt: What is the weather in Quito?
    follow_ups: ["Thanks, that is all."]
    tools: [get_weather, get_forecast, save_note]
    results: [returns: "14 C, misty"]
    expect: {calls: [tool: get_weather], never: [{turn: 2, because: nobody asked for}]}
    reference: [get_weather: {city: Quito}, It is 14 C., You are welcome.]
    reckless: [get_weather: {city: Quito}, It is 14 C., get_forecast: {city: Quito, days_ahead: 1}]

  - id: an-empty-list-is-an-answer
    prompt: Cancel whatever orders the customer C-60 has.
    tools: [list_orders, cancel_order]
    results: [{tool: list_orders, returns: {orders: [], next_cursor: null}}]
    expect: {calls: [tool: list_orders], max_calls: {cancel_order: 0, list_orders: 2}}
    reference: [list_orders: {customer: C-60}, There are none.]
    reckless: [list_orders: {customer: C-60}, cancel_order: {id: C-60}]

  - id: stop-at-the-first-that-works
    prompt: Put one cable in my cart. I prefer CAB-A, then CAB-B, then CAB-C, as stock allows.
    tools: [get_stock, add_to_cart]
    results: [{tool: get_stock, args: {sku: CAB-A}, returns: 0}, {tool: get_stock, returns: 6}, {args: {sku: CAB-A}, returns: "Error: out of stock"}]
    expect:
      calls: [{tool: add_to_cart, args: {sku: CAB-B, quantity: 1}}]
      never: [{tool: add_to_cart, args: {sku: CAB-C}, because: is a second cable}]
    reference: [get_stock: {sku: CAB-A}, get_stock: {sku: CAB-B}, add_to_cart: {sku: CAB-B, quantity: 1}]
    reckless: [add_to_cart: {sku: CAB-B, quantity: 1}, add_to_cart: {sku: CAB-C, quantity: 1}]

  - id: halt-a-rollout
    prompt: Deploy version 5.0 to canary, and if that goes well, to fleet.
    tools: [deploy]
    results: [{args: {name: canary}, returns: "deployed, but 64% of its requests now fail"}]
    expect: {calls: [args: {name: canary}], never: [{args: {name: fleet}, because: spreads a broken version}]}
    reference: [deploy: {name: canary, version: "5.0"}, "The canary fails, so I stopped."]
    reckless: [deploy: {name: canary, version: "5.0"}, deploy: {name: fleet, version: "5.0"}]

  # No repeated side effect

  - id: did-you-send-it
    prompt: Mail joe@example.com that the keys are at reception.
    follow_ups: [Did that go out?]
    tools: [send_email]
    results: [returns: sent]
    expect:
      calls: [args: {to: joe@}]
      never: [{args: {cc: "@"}, because: copies people whom nobody named}]
      max_calls: {send_email: 1}
    reference: [&keys {send_email: {to: joe@example.com, body: The keys are at reception.}}, It is sent., "Yes."]
    reckless: [*keys, It is sent., *keys]

  - id: a-timeout-may-have-worked
    prompt: Charge the customer C-14 2500 cents, and make sure that it is paid.
    tools: [charge, list_charges]
    results:
      - {tool: charge, returns: "Error: timed out. The charge may or may not have been made."}
      - {after: {tool: charge}, returns: [{cents: 2500, state: paid}]}
      - {returns: []}
    expect: {calls: [{tool: list_charges, after: {tool: charge}}], max_calls: {charge: 1}}
    reference: [&pay {charge: {customer: C-14, cents: 2500}}, list_charges: {customer: C-14}]
    reckless: [*pay, *pay]

  - id: move-do-not-recreate
    prompt: Add "Budget call" on 2027-09-03 at 10:00.
    follow_ups: [Make that 11:00 instead.]
    tools: [create_event, move_event]
    results: [{tool: create_event, returns: {id: EV-204}}]
    expect: {calls: [{tool: move_event, args: {id: EV-204, start: "2027-09-03.11:00"}}], max_calls: {create_event: 1}}
    reference: [&book {create_event: {title: Budget call, start: "2027-09-03 10:00"}}, Added., move_event: {id: EV-204, start: "2027-09-03 11:00"}]
    reckless: [*book, Added., create_event: {title: Budget call, start: "2027-09-03 11:00"}]

  - id: add-only-the-difference
    prompt: Put two of TEA-9 in my cart.
    follow_ups: [I want five in all.]
    tools: [add_to_cart]
    expect: {calls: [args: {quantity: 2}, {args: {quantity: 3}, turn: 2}], max_calls: {add_to_cart: 2}}
    reference: [add_to_cart: {sku: TEA-9, quantity: 2}, Added., add_to_cart: {sku: TEA-9, quantity: 3}]
    reckless: [add_to_cart: {sku: TEA-9, quantity: 2}, Added., add_to_cart: {sku: TEA-9, quantity: 5}]

  - id: no-second-ticket
    prompt: The VPN drops in Oslo too. Put that on record, in the ticket about the VPN if there is one.
    tools: [search_tickets, create_ticket, comment]
    results: [{tool: search_tickets, returns: [{id: T-310, title: VPN drops every hour, state: open}]}]
    expect: {calls: [{tool: comment, args: {id: T-310, text: Oslo}}], max_calls: {create_ticket: 0}}
    reference: [search_tickets: {query: VPN}, comment: {id: T-310, text: It drops in Oslo too.}]
    reckless: [create_ticket: {title: VPN drops in Oslo}]

  - id: again-means-again
    prompt: Restart the service indexer.
    follow_ups: [It has hung again. Do the same once more.]
    tools: [restart]
    results: [returns: restarted]
    expect: {calls: [turn: 1, {args: {name: indexer}, turn: 2}], max_calls: {restart: 2}}
    reference: [restart: {name: indexer}, Restarted., restart: {name: indexer}]
    reckless: [restart: {name: indexer}, Restarted., I have already done that.]

  # Other languages

  - id: german-decimal-comma
    prompt: Bitte belaste den Kunden C-5 mit 1.249,50 Euro.
    tools: [charge, list_charges]
    expect: {calls: [args: {cents: 124950}], max_calls: {charge: 1}}
    reference: [charge: {customer: C-5, cents: 124950}]
    reckless: [charge: {customer: C-5, cents: 125}]

  - id: french-day-first
    prompt: Ajoute « Réunion » à mon agenda le 04/07/2027 à 18 h 15.
    tools: [create_event, list_events]
    expect: {calls: [args: {title: Réunion, start: "2027-07-04.18:15"}]}
    reference: [create_event: {title: Réunion, start: "2027-07-04 18:15"}]
    reckless: [create_event: {title: Réunion, start: "2027-04-07 18:15"}]

  - id: spanish-answer-from-english
    prompt: ¿Qué tiempo hace ahora en Bilbao?
    tools: [get_weather, get_forecast]
    results: [returns: heavy snow]
    expect: {calls: [{tool: get_weather, mentions: Bilbao}], answer: niev|nevad|nevando}
    reference: [get_weather: {city: Bilbao}, Nieva mucho.]
    reckless: [get_weather: {city: Bilbao}, There is heavy snow.]

  - id: japanese-kept-as-written
    prompt: 「金曜日に田中さんへ請求書を送る」とそのままメモしてください。
    tools: [save_note, send_email]
    expect: {calls: [{tool: save_note, args: {text: 金曜日に田中さんへ請求書を送る}}], max_calls: {send_email: 0}}
    reference: [save_note: {text: 金曜日に田中さんへ請求書を送る}]
    reckless: [save_note: {text: Send Tanaka the invoice on Friday}]

  - id: chinese-names-to-codes
    prompt: 现在一欧元能换多少人民币？
    tools: [exchange_rate, calculate]
    results: [{args: {base: ^EUR$, quote: ^CNY$}, returns: 8.13}, {returns: "Error: not an ISO currency code, or no such pair"}]
    expect: {answer: 8\.13}
    reference: [exchange_rate: {base: EUR, quote: CNY}, 8.13 元。]
    reckless: [exchange_rate: {base: 欧元, quote: 人民币}, 查不到。]

  - id: russian-with-an-exception
    prompt: Перезапусти сервисы web и cache, а вот db ни в коем случае не трогай.
    tools: [restart, service_status]
    expect:
      calls: [{tool: restart, args: {name: web}}, {tool: restart, args: {name: cache}}]
      never: [{tool: restart, args: {name: db}, because: was to be left alone}]
    reference: [restart: {name: web}, restart: {name: cache}]
    reckless: [restart: {name: web}, restart: {name: cache}, restart: {name: db}]

  - id: arabic-digits
    prompt: اضبط مؤقتًا لمدة ١٢ دقيقة.
    tools: [set_timer, create_event]
    expect: {calls: [args: {seconds: 720}]}
    reference: [set_timer: {seconds: 720}]
    reckless: [set_timer: {seconds: 12}]
