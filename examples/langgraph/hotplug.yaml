agents:
  forecaster:
    type: langgraph
    target: "agent.py:graph"
    tools:
      weather: {read_only: true}
    nodes:
      think: {read_only: true}
