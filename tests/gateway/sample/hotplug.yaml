chat_providers:
  default: {type: python, target: "parts.py:puppet"}
  adding:
    type: scripted
    replies: [{text: "Adding.", tool_calls: [{name: add, arguments: {a: 2, b: 3}}]}, "The sum is {{result}}."]
  refunding: {type: scripted, replies: [{tool_calls: [{name: refund, arguments: {order: 42}}]}, "Result: {{result}}"]}
  delegating: {type: scripted, replies: [{tool_calls: [{name: refunder, arguments: {input: go}}]}, "It said: {{result}}"]}
  correcting: {type: scripted, replies: ["Five, I think.", '{"sum": 5}']}
tools:
  add: {type: python, target: "parts.py:add"}
  refund: {type: python, target: "parts.py:refund", approval: true}
  keep: {type: python, target: "parts.py:keep"}
agents:
  puppet: {}
  adder: {model: adding, tools: [add], description: Adds numbers.}
  refunder: {model: refunding, tools: [refund]}
  boss: {model: delegating, agents: [refunder]}
  structured: {model: correcting, output_schema: {type: object}}
graphs:
  total:
    input_schema: {type: object, properties: {a: {$ref: "#/$defs/number"}}, $defs: {number: {type: integer}}}
    nodes: {sum: {tool: add, input: {a: =input.a, b: 1}}}
    output: {sum: =sum}
  adder: {nodes: {sum: {tool: add, input: {a: 1, b: 1}}}, output: =sum}
  keeper: {nodes: {kept: {tool: keep, input: =input}}}
  asker: {nodes: {colour: {ask: "Which colour?"}}, output: =colour}
aliases:
  calculator: agent:adder
