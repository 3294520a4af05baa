chat_providers:
  confirming: {type: scripted, replies: [{tool_calls: [{name: confirm, arguments: {order: 42}}]}, "Result: {{result}}"]}
  mirror: {type: python, target: "product.py:mirror"}
embedding_providers:
  default: {type: python, target: "product.py:Letters"}
context_adapters:
  handbook: {type: rag, match_context: [tenant]}
tools:
  confirm: {type: python, target: "product.py:confirm", approval: {by: user}}
  note: {type: python, target: "product.py:note"}
agents:
  chat: {public: true}
  shop: {public: true, model: refunding, tools: [refund]}
  checkout: {public: true, model: confirming, tools: [confirm]}
  librarian: {public: true, model: mirror, context_adapters: [handbook]}
  whoami: {public: true, type: python, target: "product.py:whoami"}
  broken: {public: true, type: python, target: "product.py:broken"}
graphs:
  survey: {public: true, nodes: {colour: {ask: "Which colour?"}}, output: =colour}
  relay: {public: true, nodes: {said: {agent: chat, input: =input.question}}, output: =said}
  diary: {public: true, nodes: {kept: {tool: note, input: {text: =input}}}}
