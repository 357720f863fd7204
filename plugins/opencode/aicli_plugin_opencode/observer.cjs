// Runs inside OpenCode, and adds what `opencode run` lacks. To its JSON output: its retries, the
// model that answers, calls as they start, and what sub-agents spend. And an input: stdin is JSON
// lines, which are the prompt, then messages for the running turn, or an order to abort it.
//
// An OpenCode plugin could do the same, but any plugin makes each start wait for an npm install: a
// minute or more when there is no network. So Bun, OpenCode's runtime, preloads this. OpenCode's
// own two-way modes, `serve` and `acp`, both listen on a port.

const { EventEmitter } = require("node:events");
const { createInterface } = require("node:readline");

delete process.env.BUN_INSPECT_PRELOAD; // the agent's own commands must not load it
// If this script does not load, OpenCode refuses that flag, and ai-cli starts it in another way.
process.argv = process.argv.filter((argument) => argument !== "--needs-ai-cli-observer");

const print = (line) => process.stdout.write(`${JSON.stringify(line)}\n`);

// Talking to the session

const NO_ANSWER = "Nobody can answer questions here. Decide for yourself.";
const prompt = Promise.withResolvers();
const firstReply = Promise.withResolvers();
const held = [];
let turn; // the request with which `opencode run` began it
let posts = Promise.resolve();

Bun.stdin.text = () => prompt.promise;

createInterface({ input: process.stdin }).on("line", (line) => {
  const order = JSON.parse(line);
  if (order.type === "prompt") {
    prompt.resolve(order.text);
  } else if (order.type === "message") {
    held.push(order);
    steer();
  } else if (order.type === "abort") {
    held.length = 0;
    firstReply.promise.then(() => turn && post(`/session/${turn.session}/abort`));
  }
});

// `opencode run` calls a server within its own process. Its requests show the way there.
globalThis.Request = new Proxy(Request, {
  construct(target, [url, options]) {
    const session = options?.fetch && /\/session\/([^/]+)\/message$/.exec(url)?.[1];
    if (session && options.method === "POST") turn ??= { session, url, options };
    return new target(url, options);
  },
});

// Requests go one at a time. One that fails must not break OpenCode.
function post(path, body = {}, onSuccess = () => {}) {
  posts = posts
    .then(async () => {
      const options = { method: "POST", headers: turn.options.headers, body: JSON.stringify(body) };
      const response = await turn.options.fetch(new Request(new URL(path, turn.url), options));
      if (response.ok) onSuccess();
    })
    .catch(() => {});
}

// A message that is stored as the turn ends gets no reply. So it is held until a tool runs, after
// which the model is sure to be asked again. One that is still held at the end is the next turn.
function steer() {
  if (!turn || runningCalls.size === 0) return;
  const { agent, model, variant } = JSON.parse(turn.options.body);
  for (const { id, text } of held.splice(0)) {
    const message = { agent, model, variant, noReply: true, parts: [{ type: "text", text }] };
    post(`/session/${turn.session}/message`, message, () => print({ type: "delivered", id }));
  }
}

// `opencode run` answers no question, and no request of a sub-agent from an earlier turn.
function answer(type, { id, sessionID, questions }) {
  if (type === "permission.asked" && subagents.has(sessionID)) {
    post(`/permission/${id}/reply`, { reply: "once" });
  } else if (type === "question.asked") {
    const takesText = questions.every((question) => question.custom !== false);
    const answers = questions.map(() => [NO_ANSWER]);
    post(`/question/${id}/${takesText ? "reply" : "reject"}`, { answers });
  }
}

// Watching it

const started = Date.now();
const subagents = new Set();
const announced = new Set();
const runningCalls = new Set();
let status;

function observe(type, { info, part, status: state }) {
  if (type === "session.created" || type === "session.updated") {
    if (info.parentID && !subagents.has(info.id)) {
      subagents.add(info.id);
      print({ type: "subagent_start", part: { sessionID: info.id, text: info.title } });
    }
  } else if (type === "message.part.updated") {
    if (part.type === "step-finish" && subagents.has(part.sessionID)) {
      print({ type: "subagent_step_finish", part });
    } else if (part.type === "tool" && announced.has(part.messageID)) {
      observeCall(part);
    }
  } else if (type === "message.updated") {
    // A fork announces its copies of old messages too.
    const isNew = info.time.created >= started && !announced.has(info.id);
    if (isNew && info.role === "assistant" && !subagents.has(info.sessionID)) {
      announced.add(info.id);
      const model = `${info.providerID}/${info.modelID}`;
      const reply = { id: info.id, model, summary: info.summary };
      print({ type: "reply_start", sessionID: info.sessionID, reply });
      firstReply.resolve();
    }
  } else if (type === "session.status" && state.type === "retry") {
    const { attempt, message, next } = state;
    print({ type: "retry", retry: { attempt, message, status, next, wait: next - Date.now() } });
  }
}

function observeCall(part) {
  if (part.state.status !== "running") {
    runningCalls.delete(part.id);
  } else if (!runningCalls.has(part.id)) {
    runningCalls.add(part.id);
    print({ type: "tool_start", part });
    steer();
  }
}

// OpenCode's event bus is an EventEmitter.
const emit = EventEmitter.prototype.emit;
EventEmitter.prototype.emit = function (name, event) {
  if (name === "event" && event?.payload?.properties) {
    try {
      observe(event.payload.type, event.payload.properties);
      answer(event.payload.type, event.payload.properties);
    } catch {
      // An event of a new shape must not break OpenCode.
    }
  }
  return emit.apply(this, arguments);
};

// A retry's event lacks the HTTP status, but comes straight after the response.
globalThis.fetch = new Proxy(fetch, {
  async apply(...call) {
    let response;
    try {
      return (response = await Reflect.apply(...call));
    } finally {
      status = response?.status;
    }
  },
});
