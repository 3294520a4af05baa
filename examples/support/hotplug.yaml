chat_providers:
  default:
    type: openai
    base_url: ${MODEL_URL}
    api_key: ${MODEL_KEY}
    model: ${CHAT_MODEL}

embedding_providers:
  default:
    type: openai
    base_url: ${MODEL_URL}
    api_key: ${MODEL_KEY}
    model: ${EMBEDDING_MODEL}

context_adapters:
  policies: {type: rag, top_k: 3, match_context: [tenant]}    # each shop's own, filled by `hotplug ingest`

resources:
  db:                                # one pool on each runtime, kept open when the tools' code changes
    type: python
    target: database.py:open_pool
    options: {path: shops.db, size: 4}

tools:
  list_orders: {type: python, target: "tools.py:list_orders", resources: [db], idempotent: true}
  refund: {type: python, target: "tools.py:refund", resources: [db], idempotent: true, approval: true}

plans:                               # for each shop, so that one customer cannot spend all of its tokens
  default: {max_running: 20, user_budget: {tokens: 200000, per: day}}

agents:
  support:
    public: true                     # end users may invoke it
    description: Answers a signed-in customer's questions about their orders, and refunds them.
    instructions: |
      You are the support agent of an online shop. Be brief and kind.
      Look the customer's orders up before you say anything about them.
      Answer questions of policy from the passages below, and say so if they do not cover the question.
      Refund only what the policy allows. A member of staff approves each refund: if they refuse, pass on their reason.
    context_adapters: [policies]
    tools: [list_orders, refund]
    limits: {max_model_calls: 8}
