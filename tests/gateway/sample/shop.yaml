chat_providers:
  shopping: {type: python, target: "shop.py:shopper"}
  passing: {type: scripted, replies: [{tool_calls: [{name: transfer_to_structured}]}]}
tools:
  charge: {type: python, target: "shop.py:charge"}
agents:
  shopper: {model: shopping, tools: [charge], public: true}
  reception: {model: passing, handoffs: [structured]}
