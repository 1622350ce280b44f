// One chat: sends what the user does, and follows its run through dropped connections and restarts.

import { api, events, Refusal } from "./api.js";
import { hasApprovers, hasExpired } from "./card.js";
import { $, h, money, notice } from "./dom.js";
import { Transcript } from "./transcript.js";

const RETRY_MS = 1000;
const WATCH_MS = 2000;

export class Chat {
  constructor(id, signal) {
    this.path = `chats/${encodeURIComponent(id)}`;
    this.signal = signal;
    this.transcript = new Transcript((call, decision) => this.resume({ [call]: decision }));
  }

  ask(content) {
    return this.follow("messages", { content, agent: $("agent").value, stream: true });
  }

  resume(decisions) {
    return this.follow("approvals", { decisions, stream: true });
  }

  stop() {
    api(`${this.path}/cancel`, { method: "POST" }).catch((error) => notice(error.message));
  }

  // False if the server did not take the request.
  async follow(route = "events", body = undefined) {
    if (this.following) return false;
    let lastId = "";
    let taken = !body;
    this.following = true;
    clearTimeout(this.watching);
    while (!this.signal.aborted) {
      try {
        for await (const [id, event] of events(`${this.path}/${route}`, { body, signal: this.signal, headers: { "last-event-id": lastId } })) {
          [lastId, taken] = [id, true];
          notice(null);
          this.apply(event);
        }
        if (!this.running) break;
      } catch (error) {
        if (this.signal.aborted) break;
        const final = error instanceof Refusal || !taken;
        notice(error instanceof Refusal ? error.message : `The server cannot be reached.${final ? "" : " Reconnecting…"}`);
        if (final) break;
      }
      [route, body] = ["events", undefined];
      await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
    }
    this.following = false;
    this.watch();
    return taken;
  }

  // Someone else may decide at any time, and through any process, so the journal is asked.
  async watch() {
    const awaited = [...this.transcript.cards.values()].map((card) => card.call).filter(hasApprovers);
    if (!awaited.length || this.signal.aborted) return;
    const turn = Symbol();
    this.turn = turn;
    const pending = await api(`${this.path}/approvals`, { signal: this.signal }).catch((error) => (error instanceof Refusal ? [] : awaited));
    if (this.following || this.signal.aborted || this.turn !== turn) return;
    for (const call of awaited) {
      const now = pending.find(({ id }) => id === call.id);
      if (!now) {
        this.transcript.call({ id: call.id, state: "waited" });
        return this.follow();
      }
      if (now.may_decide !== call.may_decide || hasExpired(call)) this.transcript.call(now);
    }
    if (!awaited.every(hasExpired)) this.watching = setTimeout(() => this.watch(), WATCH_MS);
  }

  apply(event) {
    const transcript = this.transcript;
    switch (event.type) {
      case "snapshot":
        $("title").textContent = event.title || "Untitled";
        $("agent").value = event.agent;
        this.count(event.usage, true);
        transcript.snapshot(event);
        return this.settle(event.status, event.reason);
      case "message":
        return transcript.message(event.message);
      case "text":
      case "reasoning":
        return transcript.write(event);
      case "call_started":
      case "call_finished":
      case "approval_needed":
        return transcript.call(event.call);
      case "progress":
        return transcript.call({ id: event.call_id, progress: event.message });
      case "step_finished":
        this.count(event.usage);
        if (!event.parent) transcript.speaker = event.agent;
        return transcript.endStep(event.parent);
      case "handed_off":
        if (!event.parent) transcript.speaker = event.target;
        return;
      case "run_finished":
        // A step that paused has not reported its tokens.
        if (event.run.status !== "done") api(this.path).then((chat) => this.signal.aborted || this.running || this.count(chat.usage, true));
        return this.settle(event.run.status, event.run.reason);
      case "error":
        this.settle("failed");
        // A faulty decision leaves the run paused, so the chat is drawn again as it stands.
        return api(this.path).then((chat) => {
          if (this.signal.aborted || this.running) return;
          this.apply(chat);
          clearTimeout(this.watching);
          this.watch();
          if (chat.status !== "cancelled") transcript.remark(event.error.message);
        }, () => transcript.remark(event.error.message));
    }
  }

  count(usage, isTotal) {
    const tokens = usage.input_tokens + usage.output_tokens;
    const before = isTotal ? 0 : this.usage.cost;
    const unknown = before === null || (usage.cost === null && tokens > 0);
    this.usage = { tokens: (isTotal ? 0 : this.usage.tokens) + tokens, cost: unknown ? null : before + (usage.cost ?? 0) };
    const parts = [`${this.usage.tokens.toLocaleString()} tokens`, unknown ? "" : money(this.usage.cost)];
    $("usage").textContent = this.usage.tokens ? parts.filter(Boolean).join(" · ") : "";
  }

  settle(status, reason) {
    this.running = status === "running";
    if (status === "done") this.transcript.forms.clear();
    const hadFocus = document.activeElement === $(this.running ? "send" : "stop");
    $("send").hidden = this.running;
    $("stop").hidden = !this.running;
    this.transcript.element.ariaBusy = this.running;
    if (hadFocus || document.activeElement === document.body) $("prompt").focus();
    if (status === "interrupted") {
      this.transcript.remark("This run was interrupted. ", h("button", { onclick: () => this.resume({}) }, "Resume"));
    } else if (reason && !["running", "paused"].includes(status)) {
      this.transcript.remark(reason);
    }
  }
}
