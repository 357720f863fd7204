// Runs inside OpenCode, and adds to its JSON output what `opencode run` leaves out: its retries,
// the model that answers, and what sub-agents spend.
//
// An OpenCode plugin would see the same events, but any plugin makes each start wait for an npm
// install: a minute or more when there is no network. So Bun, OpenCode's runtime, preloads this.

const { EventEmitter } = require("node:events");

delete process.env.BUN_INSPECT_PRELOAD; // the agent's own commands must not load it

const started = Date.now();
const subagents = new Set();
const announced = new Set();
let status;

const print = (line) => process.stdout.write(`${JSON.stringify(line)}\n`);

function observe({ type, properties: { info, part, status: state } }) {
  if (type === "session.created" || type === "session.updated") {
    if (info.parentID && !subagents.has(info.id)) {
      subagents.add(info.id);
      print({ type: "subagent_start", part: { sessionID: info.id, text: info.title } });
    }
  } else if (type === "message.part.updated") {
    if (part.type === "step-finish" && subagents.has(part.sessionID)) {
      print({ type: "subagent_step_finish", part });
    }
  } else if (type === "message.updated") {
    // A fork announces its copies of old messages too.
    const isNew = info.time.created >= started && !announced.has(info.id);
    if (isNew && info.role === "assistant" && !subagents.has(info.sessionID)) {
      announced.add(info.id);
      const model = `${info.providerID}/${info.modelID}`;
      const reply = { id: info.id, model, summary: info.summary };
      print({ type: "reply_start", sessionID: info.sessionID, reply });
    }
  } else if (type === "session.status" && state.type === "retry") {
    const { attempt, message, next } = state;
    print({ type: "retry", retry: { attempt, message, status, next, wait: next - Date.now() } });
  }
}

// OpenCode's event bus is an EventEmitter.
const emit = EventEmitter.prototype.emit;
EventEmitter.prototype.emit = function (name, event) {
  if (name === "event" && event?.payload?.properties) {
    try {
      observe(event.payload);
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
