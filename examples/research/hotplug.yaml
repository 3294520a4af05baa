# The models are scripts, so this runs with no key. Give each `type: openai` and a `model` to make it real.
chat_providers:
  planning: {type: scripted, replies: ['{"query": "durable agents"}']}
  reading: {type: scripted, replies: ["Noted: {{result}}"]}
  writing: {type: scripted, replies: ["Durable agents record each step, and replay the record after a crash."]}
  editing:
    type: scripted
    replies: ["Durable agents record each step, and replay the record after a crash. Sources: two pages, two papers."]

tools:
  search: {type: python, target: "tools.py:search", idempotent: true}
  arxiv: {type: python, target: "tools.py:arxiv", idempotent: true}
  check: {type: python, target: "tools.py:check", idempotent: true}
  publish: {type: python, target: "tools.py:publish", idempotent: true}

agents:
  planner:
    model: planning
    instructions: Turn the question into one search query.
    output_schema: {type: object, properties: {query: {type: string}}, required: [query]}
  reader: {model: reading, instructions: Note in one sentence what this source says.}
  writer: {model: writing, instructions: Write a short report from these notes.}
  editor: {model: editing, instructions: Mend the text as the feedback asks.}

graphs:
  research:
    description: Searches, reads, drafts until the draft is good, and publishes if a person agrees.
    nodes:
      plan: {agent: planner, input: =input}
      web: {tool: search, input: {q: =plan.query}, retry: 2, timeout: 30}
      papers: {tool: arxiv, input: {q: =plan.query}, on_error: []}
      notes: {agent: reader, each: "=[web, papers][]", limit: 2}
      draft: {graph: write_and_check, input: {notes: =notes, last: =result}, until: =result.good, max: 3}
      review:
        ask: {question: "Publish this?", text: =draft.text}
        schema: {type: object, properties: {ok: {type: boolean}}, required: [ok]}
      post: {tool: publish, if: =review.ok, input: {text: =draft.text}}
    output: {text: =draft.text, published: =post}

  write_and_check:
    description: Writes a first draft, or edits the last one.
    nodes:
      first: {agent: writer, if: "=!(input.last)", input: =input.notes}
      edited: {agent: editor, if: =input.last, input: =input.last}
      checked: {tool: check, input: {text: "=first || edited"}}
    output: =checked
