// Uses server-everything through mcplace with the TypeScript SDK's client,
// which checks every message against the protocol's schemas.
const assert = require("node:assert");
const { Client } = require("@modelcontextprotocol/sdk/client/index.js");
const { StreamableHTTPClientTransport } = require("@modelcontextprotocol/sdk/client/streamableHttp.js");
const types = require("@modelcontextprotocol/sdk/types.js");

async function main(url, token) {
  const client = new Client({ name: "test", version: "1" }, { capabilities: { elicitation: {}, sampling: {} } });
  client.setRequestHandler(types.ElicitRequestSchema, () => ({ action: "accept", content: { name: "Ada" } }));
  client.setRequestHandler(types.CreateMessageRequestSchema, () => ({ role: "assistant", model: "m", content: { type: "text", text: "sampled" } }));
  const next = (schema) => new Promise((resolve) => client.setNotificationHandler(schema, resolve));
  const call = async (name, args, options) => JSON.stringify(await client.callTool({ name: "all__" + name, arguments: args }, undefined, options));
  await client.connect(new StreamableHTTPClientTransport(new URL(url), { requestInit: { headers: { Authorization: "Bearer " + token } } }));

  assert.match(client.getInstructions(), /Everything/);
  assert((await client.listTools()).tools.length > 10);
  assert.match(await call("get-tiny-image", {}), /"type":"image"/);
  assert.match(await call("get-structured-content", { location: "Chicago" }), /"structuredContent"/);
  assert.match(await call("trigger-elicitation-request", {}), /Ada/);
  assert.match(await call("trigger-sampling-request", { prompt: "hi" }), /sampled/);
  let steps = 0;
  await call("trigger-long-running-operation", { duration: 0.3, steps: 3 }, { onprogress: () => steps++ });
  assert(steps >= 2, `${steps} steps of progress`);

  const completion = await client.complete({ ref: { type: "ref/prompt", name: "all__completable-prompt" }, argument: { name: "department", value: "E" } });
  assert.deepEqual(completion.completion.values, ["Engineering"]);

  const { uri } = (await client.listResources()).resources[0];
  assert.equal((await client.readResource({ uri })).contents[0].uri, uri);
  const updated = next(types.ResourceUpdatedNotificationSchema);
  await client.subscribeResource({ uri });
  await call("toggle-subscriber-updates", {});
  assert.equal((await updated).params.uri, uri);

  const logged = next(types.LoggingMessageNotificationSchema);
  await client.setLoggingLevel("debug");
  await call("toggle-simulated-logging", {});
  assert((await logged).params.level);

  await client.close();
  console.log("all checks passed");
}

main(...process.argv.slice(2)).catch((err) => {
  console.error(err);
  process.exit(1);
});
