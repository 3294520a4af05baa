agents:
  forecaster: {type: python, target: "host.py:forecaster"}
