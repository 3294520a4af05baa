chat_providers:
  thinking: {type: python, target: "pages.py:thinker"}
  locating: {type: scripted, replies: [{tool_calls: [{name: locate, arguments: {exact: true}}]}, "You are in {{result}}"]}
  paying: {type: scripted, replies: [{tool_calls: [{name: pay, arguments: {to: ada, amount: 90}}]}, "Result: {{result}}"]}
  exporting: {type: scripted, replies: [{tool_calls: [{name: export}]}, "Exported."]}
  listing: {type: scripted, replies: ["[1, 2]"]}
tools:
  pay: {type: python, target: "pages.py:pay", approval: {editable: [amount]}}
  export: {type: python, target: "pages.py:export"}
agents:
  thinker: {model: thinking}
  locator: {model: locating}
  payer: {model: paying, tools: [pay]}
  exporter: {model: exporting, tools: [export]}
  lister: {model: listing, output_schema: {type: array, items: {$ref: "#/$defs/n"}, $defs: {n: {type: integer}}}}
