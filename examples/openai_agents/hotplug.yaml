agents:
  forecaster:
    type: openai_agents
    target: "agent.py:agent"
    tools:
      weather: {read_only: true}
