chat_providers:
  default:
    type: scripted
    description: Answers customers.
    delay: 0.012
    replies:
      - text: Let me look at the order and at your account.
        tool_calls:
          - {name: find_order, arguments: {number: 1042}}
          - {name: find_customer, arguments: {email: ada@example.com}}
      - text: The parcel was reported damaged. I will check it against our returns policy.
        tool_calls: [{name: policy, arguments: {input: "Is a grinder that arrived broken refunded in full?"}}]
      - text: That is covered, so I am refunding it.
        tool_calls: [{name: refund, arguments: {order: 1042, amount: 89.5}}]
      - >-
        I'm sorry that the grinder arrived broken. I have refunded $89.50 for order 1042 to your card, which takes
        three to five working days. You need not send it back.
  small:
    type: scripted
    description: Reads the help centre.
    delay: 0.012
    replies:
      - {text: I will search the help centre., tool_calls: [{name: search_help, arguments: {query: damaged in transit}}]}
      - Yes. Goods damaged in transit are refunded in full within 30 days, and need no return.
  parrot: {type: scripted, replies: ["You said: {{result}}"]}
  gated: {type: python, target: "tools.py:Gated"}
  payer:
    type: scripted
    replies: [{tool_calls: [{name: refund, arguments: {order: 9007199254740993, amount: 5}}]}, "Result: {{result}}"]
  double_payer:
    type: scripted
    replies:
      - tool_calls:
          - {name: refund, arguments: {order: 1, amount: 5}}
          - {name: refund, arguments: {order: 2, amount: 9000}}
      - Both are settled.
  packer:
    type: scripted
    replies: [{tool_calls: [{name: dispatch, arguments: {speed: post, parcels: 2}}]}, "Result: {{result}}"]
  browser:
    type: scripted
    replies: [{tool_calls: [{name: fetch_page}]}, "{{result}}"]

tools:
  find_order: {type: python, target: "tools.py:find_order", idempotent: true}
  find_customer: {type: python, target: "tools.py:find_customer", idempotent: true}
  search_help: {type: python, target: "tools.py:search_help", idempotent: true}
  refund: {type: python, target: "tools.py:refund", approval: true}
  dispatch: {type: python, target: "tools.py:ship", approval: {timeout: 2h, editable: [speed, parcels]}}
  fetch_page: {type: python, target: "tools.py:fetch_page"}
  save_receipt: {type: python, target: "tools.py:save_receipt"}
  charge: {type: python, target: "tools.py:charge", sensitive: [arguments.card]}
  door_code: {type: python, target: "tools.py:door_code", sensitive: [output]}
  ship: {type: python, target: "tools.py:ship"}
  stock: {type: python, target: "tools.py:stock", idempotent: true}

agents:
  support:
    description: Helps customers with their orders.
    instructions: Help the customer.
    tools: [find_order, find_customer, refund]
    agents: [policy]
  policy: {model: small, description: Knows the returns policy., tools: [search_help]}
  packer: {type: python, target: "tools.py:pack"}
  echo: {model: parrot, description: Repeats what it is told.}
  imitator: {model: mimic, description: Reaches its model by an alias.}
  writer: {model: gated, description: Stops in mid-sentence until it is let go on.}
  cashier: {model: payer, description: Refunds an order., tools: [refund]}
  accountant: {model: double_payer, description: Refunds two orders at once., tools: [refund]}
  dispatcher: {model: packer, description: Ships an order once that is approved., tools: [dispatch]}
  reader: {model: browser, description: Quotes a web page., tools: [fetch_page]}
  shouter: {type: python, target: "tools.py:shout"}

aliases:
  mirror: agent:echo
  mimic: chat_provider:parrot

graphs:
  claim:
    description: Gathers the facts of a claim, and has a person decide it.
    nodes:
      order: {tool: find_order, input: {number: =input.order}, retry: 2}
      customer: {tool: find_customer, input: {email: =order.email}}
      rules: {agent: policy, input: =order.status, on_error: unknown}
      review: {ask: {order: =order.number, tier: =customer.tier, rules: =rules}, schema: {type: boolean}}
      receipt: {tool: save_receipt, if: =review, input: {order: =order.number}}
    output: =receipt
  restock:
    description: Orders what is running low.
    nodes:
      count_every_shelf_in_the_northern_warehouse_twice: {tool: stock, each: =input, limit: 4, input: {shelf: =item}}
      order: {tool: find_order, if: "=sum(count_every_shelf_in_the_northern_warehouse_twice) < `10`", input: {number: 1}}
      delivery: {tool: find_order, input: {number: =order.number}, until: "=result.status == 'delivered'", max: 5}
      paid: {signal: payment, timeout: 3d, on_error: expired, after: [order]}
      pause: {sleep: 1h, after: [paid, delivery, count_every_shelf_in_the_northern_warehouse_twice]}
  survey:
    nodes:
      colour: {ask: "Which colour?"}
    output: =colour
  poll:
    nodes:
      size: {ask: "Which size?", timeout: 9m}
  sign_off:
    nodes:
      draft: {tool: save_receipt, input: {order: 3}}
      review: {ask: =draft}
  checkout:
    nodes:
      pay: {tool: charge, input: {card: "4111-1111"}}
  stocktake:
    description: Counts every shelf.
    nodes:
      shelves: {tool: stock, each: =input, input: {shelf: =item}}
    output: =sum(shelves)
