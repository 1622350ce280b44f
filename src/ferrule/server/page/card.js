// One call, as a card that follows it from its start to its result.

import { duration, h, pretty } from "./dom.js";

const WAITING = ["needs_approval", "needs_result"];
const PICTURE = /^data:image\/(png|jpeg|gif|webp);base64,/;

function section(label, ...content) {
  return h("section", {}, h("h4", {}, label), content);
}

export class Card {
  constructor(decide) {
    this.call = {};
    this.decide = decide;
    this.head = h("summary");
    this.body = h("div.body");
    this.details = h("details", {}, this.head, this.body);
    this.nested = h("div.nested"); // A specialist's words and calls.
    this.element = h("div.card", {}, this.details, this.nested);
  }

  update(changes) {
    const call = Object.assign(this.call, changes);
    const waiting = WAITING.includes(call.state);
    const state = waiting ? "waiting" : call.state === "finished" ? (call.success ? "ok" : "failed") : call.state === "started" ? "running" : "idle";
    const label = { running: `Calling ${call.name}…`, waiting: `${call.name} needs ${call.state === "needs_result" ? "a result" : "approval"}` };
    const brief = Object.entries(call.arguments ?? {}).map(([name, value]) => `${name}: ${JSON.stringify(value)}`);
    if (state !== this.element.dataset.state) this.details.open = waiting || state === "failed";
    this.element.dataset.state = state;
    this.head.replaceChildren(
      h("span.mark", { role: "img", ariaLabel: state }),
      h("b", {}, label[state] ?? call.name),
      h("span.brief", {}, (state === "running" && call.progress) || brief.join(", ").slice(0, 200)),
      call.repairs?.length ? h("span.tag", {}, "repaired") : "",
      call.cached ? h("span.tag", {}, "cached") : "",
      h("span.dim", {}, call.state === "finished" && call.duration_ms ? duration(call.duration_ms) : ""),
    );
    this.body.replaceChildren(...(waiting ? [this.form()] : this.outcome()).filter(Boolean));
    return this;
  }

  outcome() {
    const call = this.call;
    const pictures = (call.images ?? []).filter((src) => PICTURE.test(src)).map((src) => h("img", { src, alt: `From ${call.name}` }));
    return [
      section("Arguments", h("pre", {}, pretty(call.arguments ?? {}))),
      call.repairs?.length && section("Repairs", h("ul", {}, call.repairs.map((repair) => h("li", {}, repair)))),
      call.success && section("Result", h("pre", {}, pretty(call.display ?? call.result)), pictures),
      call.error && section("Error", h("pre.problem", {}, call.error)),
    ];
  }

  form() {
    const call = this.call;
    const needsResult = call.state === "needs_result";
    const original = pretty(call.arguments);
    const rows = Math.min(original.split("\n").length, 14);
    const editor = h("textarea.code", { value: original, rows, ariaLabel: "Arguments", readOnly: needsResult, spellcheck: false });
    const words = h("input", { ariaLabel: needsResult ? "Result" : "Reason", placeholder: needsResult ? "The result" : "Reason, if you deny it" });
    const problem = h("p.problem", { role: "alert" });
    const accept = () => {
      if (needsResult) return this.decide(call.id, { action: "result", value: words.value });
      try {
        this.decide(call.id, { action: "approve", arguments: editor.value === original ? null : JSON.parse(editor.value) });
      } catch (error) {
        problem.textContent = `The arguments must be JSON. ${error.message}`;
      }
    };
    return section(
      needsResult ? "Arguments" : "Arguments, which you can edit",
      editor,
      problem,
      h(
        "div.actions",
        {},
        h("button.primary", { onclick: accept }, needsResult ? "Send result" : "Approve"),
        h("button", { onclick: () => this.decide(call.id, { action: "deny", reason: words.value }) }, "Deny"),
        words,
      ),
    );
  }
}
