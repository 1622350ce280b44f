// The agent's tools, each with a form to try it by hand.

import { api } from "./api.js";
import { Card } from "./card.js";
import { $, h } from "./dom.js";
import { parseExactly, visible } from "./json.js";

const choicesOf = (schema) => schema.enum ?? (schema.type === "boolean" ? [true, false] : null);

function field(name, schema, required) {
  const choices = choicesOf(schema);
  const option = (choice, at) => h("option", { value: at }, visible(choice).replace(/^"(.+)"$/, "$1"));
  const hint = "default" in schema ? JSON.stringify(schema.default) : (schema.format ?? schema.type ?? "JSON");
  const input = choices
    ? h("select", { name, required }, h("option"), choices.map(option))
    : h("input", { name, required, placeholder: String(hint) });
  return h("label", {}, h("span", {}, name, required ? "" : h("span.dim", {}, " optional")), input, h("small.dim", {}, schema.description));
}

function read(text, schema) {
  if (choicesOf(schema)) return choicesOf(schema)[text];
  if ([schema, ...(schema.anyOf ?? [])].some((option) => option.type === "string")) return text;
  try {
    return parseExactly(text);
  } catch {
    return text; // The server says what was expected.
  }
}

function panel(tool) {
  const members = tool.parameters.properties ?? {};
  const output = h("div", { role: "status" });
  const onsubmit = async (event) => {
    event.preventDefault();
    const given = [...new FormData(event.target)].filter(([, text]) => text !== "");
    const values = Object.fromEntries(given.map(([name, text]) => [name, read(text, Object(members[name]))]));
    const card = new Card().update({ name: tool.name, arguments: values, state: "started" });
    output.replaceChildren(card.element);
    const body = { arguments: values, agent: $("agent").value, approve: tool.approval };
    card.update(await api(`tools/${encodeURIComponent(tool.name)}`, { body }).catch((error) => ({ state: "finished", error: error.message })));
    card.details.open = true;
  };
  const tags = [tool.category, tool.readonly && "read-only", tool.approval && "needs approval"].filter(Boolean);
  const fields = Object.entries(members).map(([name, schema]) => field(name, Object(schema), Boolean(tool.parameters.required?.includes(name))));
  return h(
    "details.panel",
    {},
    h("summary", {}, h("b", {}, tool.name), h("span.brief", {}, tool.description.split("\n")[0]), tags.map((tag) => h("span.tag", {}, tag))),
    h("div.body", {}, h("p.description", {}, tool.description), h("form", { onsubmit }, fields, h("button.primary", {}, tool.approval ? "Approve and run" : "Run")), output),
  );
}

export async function toolsView() {
  const tools = await api(`tools?agent=${encodeURIComponent($("agent").value)}`);
  if (!tools.length) return h("p.empty", {}, "This agent has no tools.");
  return h("div", {}, h("p.dim", {}, "Calls made here really run, under the agent's policy, and are audited."), tools.map(panel));
}
