// What ran, how well and at what cost.

import { api } from "./api.js";
import { duration, h, money } from "./dom.js";

const MOST_BARS = 12;

const percent = (rate) => `${Math.round(rate * 100)}%`;
const sum = (items, read) => items.reduce((total, item) => total + read(item), 0);

function tile(label, value) {
  return h("div.tile", {}, h("span.dim", {}, label), h("b", {}, value));
}

// Each row is a name, a label, and two lengths that are drawn end to end.
function chart(title, legend, rows) {
  const longest = Math.max(...rows.map(([, , first, second]) => first + second)) || 1;
  const bar = (length, kind) => {
    const element = h(`span.bar.${kind}`);
    element.style.width = `${(100 * length) / longest}%`;
    return length > 0 && element;
  };
  return h(
    "figure",
    {},
    h("figcaption", {}, h("b", {}, title), legend.map(([label, kind]) => h("span.key", {}, h(`span.bar.${kind}`), label))),
    rows.map(([name, label, ...lengths]) =>
      h("div.row", {}, h("span.name", { title: name }, name), h("span.track", {}, lengths.map((length, at) => bar(length, legend[at][1]))), h("span.dim", {}, label)),
    ),
  );
}

export async function analyticsView() {
  const tools = await api("analytics");
  if (!tools.length) return h("p.empty", {}, "No tool has been called yet.");
  const calls = sum(tools, (tool) => tool.calls);
  const overall = (rate) => percent(sum(tools, (tool) => tool[rate] * tool.calls) / calls);
  const cost = (rows) => (rows.some((tool) => tool.cost === null) ? "unknown" : money(sum(rows, (tool) => tool.cost)));
  const top = tools.slice(0, MOST_BARS);
  const cells = (tool) => [tool.calls, ...[tool.success_rate, tool.repair_rate, tool.cache_rate].map(percent), duration(tool.p50_ms), duration(tool.p95_ms), cost([tool])];
  return h(
    "div",
    {},
    h("div.tiles", {}, tile("Calls", calls.toLocaleString()), tile("Succeeded", overall("success_rate")), tile("Repaired", overall("repair_rate")), tile("Cost", cost(tools))),
    chart("Calls", [["succeeded", "solid"], ["failed", "bad"]], top.map((tool) => [tool.tool_name, tool.calls, tool.calls * tool.success_rate, tool.calls * (1 - tool.success_rate)])),
    chart("Time", [["median", "solid"], ["to p95", "faint"]], top.map((tool) => [tool.tool_name, duration(tool.p95_ms), tool.p50_ms, tool.p95_ms - tool.p50_ms])),
    h(
      "div.wide",
      { tabIndex: 0 },
      h(
        "table.figures",
        {},
        h("tr", {}, ["Tool", "Calls", "Success", "Repaired", "Cached", "p50", "p95", "Cost"].map((label) => h("th", {}, label))),
        tools.map((tool) => h("tr", {}, [tool.tool_name, ...cells(tool)].map((cell) => h("td", {}, cell)))),
      ),
    ),
  );
}
