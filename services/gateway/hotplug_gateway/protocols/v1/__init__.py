"""OpenAI's two APIs under `/v1`, where the model is an agent."""
