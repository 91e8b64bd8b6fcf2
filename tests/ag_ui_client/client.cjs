// The official client, driven by lines of JSON. Each line is one run, and gets one line back.
const { HttpAgent } = require("@ag-ui/client");
const { createInterface } = require("node:readline");

const agents = {};
let warnings = [];
console.warn = console.error = (...words) => warnings.push(words.join(" "));

createInterface({ input: process.stdin }).on("line", async (line) => {
  const { name, url, threadId, add, abort, ...parameters } = JSON.parse(line);
  const agent = (agents[name] ??= new HttpAgent({ url, threadId }));
  if (abort) return agent.abortRun();
  agent.addMessages(add);
  const events = [];
  let thrown = null;
  await agent
    .runAgent(parameters, { onEvent: ({ event }) => void events.push(event) })
    .catch((error) => (thrown = String(error)));
  const { messages, pendingInterrupts: interrupts } = agent;
  console.log(JSON.stringify({ events, messages, interrupts, thrown, warnings }));
  warnings = [];
});
