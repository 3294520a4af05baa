// The gateway, as a signed-in browser calls it. No request names a tenant or a user: the token does.

export class Gateway {
  constructor(url, token) {
    this.url = url;
    this.token = token;
  }

  async request(path, body, headers = {}) {
    const response = await fetch(this.url + path, {
      method: body ? "POST" : "GET",
      headers: { authorization: `Bearer ${this.token}`, ...headers },
      body: body && JSON.stringify(body),
    });
    if (!response.ok) {
      const problem = await response.json();
      throw Object.assign(new Error(problem.detail), { status: response.status });
    }
    return response;
  }

  async json(path, body) {
    return (await this.request(path, body)).json();
  }

  // Every item of a list that comes in pages.
  async all(path, field, filters = {}) {
    const items = [];
    let page = {};
    do {
      const query = new URLSearchParams(page.next ? { ...filters, after: page.next } : filters);
      page = await this.json(`${path}?${query}`);
      items.push(...page[field]);
    } while (page.next);
    return items;
  }

  // Starts a run and yields its events. `EventSource` cannot send a token, so this reads the stream itself.
  async *invoke(agent, body) {
    const response = await this.request(`/agents/${agent}/invoke`, body, { accept: "text/event-stream" });
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    let unfinished = "";
    for (let piece = await reader.read(); !piece.done; piece = await reader.read()) {
      const lines = (unfinished + piece.value).split("\n");
      unfinished = lines.pop();
      for (const line of lines) {
        if (line.startsWith("data: ")) yield JSON.parse(line.slice("data: ".length));
      }
    }
  }
}
