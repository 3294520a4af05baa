chat_providers:
  default:
    # No model: the first call asks for the tool, and the second repeats what the tool said.
    type: scripted
    replies:
      - tool_calls: [{name: order_status, arguments: {order_id: 42}}]
      - text: "I looked it up. {{result}}"
    # For a real model, replace `type` and `replies` with:
    #   type: openai
    #   model: gpt-6.1-terra
    #   api_key: ${OPENAI_API_KEY}
    # or, for Ollama, after `ollama pull llama3.2`:
    #   type: openai
    #   model: llama3.2
    #   base_url: http://127.0.0.1:11434/v1

tools:
  order_status: {type: python, target: "tools.py:order_status", idempotent: true}

agents:
  support:
    instructions: Help the customer. Call order_status for each order that they ask about.
    tools: [order_status]
