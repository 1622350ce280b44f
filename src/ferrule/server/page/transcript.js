// A chat's messages and cards, drawn from a snapshot and kept current by events.

import { Card, hasApprovers } from "./card.js";
import { h } from "./dom.js";
import { markdown } from "./markdown.js";

export class Transcript {
  constructor(decide) {
    this.element = h("div.transcript", { role: "log", ariaLabel: "Conversation" });
    this.decide = decide;
    this.cards = new Map();
    this.forms = new Map();
    this.speaking = new Map(); // The text that is being written, by kind and by the call that it belongs under.
  }

  snapshot(chat) {
    this.element.replaceChildren();
    this.cards.clear();
    this.speaking.clear();
    this.named = null;
    for (const message of chat.messages) this.message(message);
    this.speaker = chat.active_agent;
    for (const audit of chat.audits.filter((each) => !each.guardrail)) {
      const known = this.cards.get(audit.id)?.call.result;
      this.call({ ...audit, name: audit.tool_name, state: "finished", result: known ?? audit.result_summary });
    }
    for (const details of chat.call_details) this.call(details);
    for (const call of chat.pending) if (chat.status !== "running" || hasApprovers(call)) this.call(call);
  }

  message(message) {
    if (message.hint || message.role === "system") return;
    if (message.role === "user") {
      this.named = null;
      return this.element.append(h("div.user", {}, message.content));
    }
    if (message.role === "tool") {
      const outcome = message.is_error ? { error: message.content } : { result: message.content, success: true };
      return this.call({ id: message.tool_call_id, state: "finished", images: message.images, ...outcome });
    }
    this.speaker = message.agent;
    this.write({ type: "reasoning", text: message.reasoning });
    this.write({ type: "text", text: message.content });
    this.endStep();
    for (const call of message.tool_calls) this.call(call);
  }

  write({ type, text, parent }) {
    if (!text) return;
    const key = `${type}/${parent ?? ""}`;
    if (!this.speaking.has(key)) {
      const element = h("div.prose");
      this.place(parent).append(type === "text" ? element : h("details.thinking", {}, h("summary", {}, "Reasoning"), element));
      this.speaking.set(key, { element, text: "" });
    }
    const speech = this.speaking.get(key);
    speech.text += text;
    const draw = () => {
      speech.frame = null;
      speech.element.replaceChildren(...markdown(speech.text));
    };
    if (speech.text === text) draw(); // At once, or a redrawn chat would shrink for a frame and lose its place.
    else speech.frame ??= requestAnimationFrame(draw);
  }

  endStep(parent) {
    for (const type of ["text", "reasoning"]) this.speaking.delete(`${type}/${parent ?? ""}`);
  }

  call(changes) {
    // A call that waited while the chat went on is made again further down.
    if (changes.first_id) this.cards.get(changes.first_id)?.update({ state: "waited", error: null });
    this.card(changes.id, changes.parent).update(changes);
  }

  card(id, parent) {
    if (!this.cards.has(id)) this.cards.set(id, new Card(this.decide, this.forms));
    const card = this.cards.get(id);
    // A specialist's calls can be heard of before the call that they belong under.
    if (!card.element.parentNode || (parent && card.element.parentNode === this.element)) this.place(parent).append(card.element);
    return card;
  }

  place(parent) {
    if (parent) return this.card(parent).nested;
    if (this.speaker && this.speaker !== this.named) this.element.append(h("p.speaker", {}, this.speaker));
    this.named = this.speaker;
    return this.element;
  }

  remark(text, ...more) {
    this.element.append(h("p.remark", {}, text, more));
  }
}
