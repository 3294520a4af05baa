# What compose applies when it starts. It needs no model and no key.
chat_providers:
  demo:
    type: scripted
    replies:
      - tool_calls: [{name: demo_replica}]
      - text: "Hello from {{result}}."

tools:
  demo_replica: {type: python, target: "demo_tools.py:replica", idempotent: true}

agents:
  demo: {model: demo, tools: [demo_replica]}
