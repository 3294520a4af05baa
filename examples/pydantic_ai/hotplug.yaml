agents:
  forecaster:
    type: pydantic_ai
    target: "agent.py:agent"
    tools:
      weather: {read_only: true}
