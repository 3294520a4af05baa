chat_providers:
  default:
    type: scripted
    delay: 0.3
    replies:
      - text: "One moment, I will look that up."
        tool_calls: [{name: shipping_cost, arguments: {country: NO}}]
      - text: "Shipping to Norway costs {{result}}."

tools:
  shipping_cost: {type: python, target: "tools.py:shipping_cost", idempotent: true}

agents:
  shop:
    instructions: Answer in one short sentence, with the price from your tool.
    tools: [shipping_cost]
