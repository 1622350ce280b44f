// The calls that wait for this user's decision, in any chat.

import { api } from "./api.js";
import { Card } from "./card.js";
import { h, moment, notice } from "./dom.js";

function entry({ chat, owner, asked, approvers, expires, ...call }) {
  const decide = async (id, decision) => {
    card.element.inert = true;
    try {
      const { calls } = await api(`chats/${encodeURIComponent(chat)}/approvals`, { body: { decisions: { [id]: decision } } });
      notice(null);
      card.update(calls.findLast((each) => each.name === call.name && (each.id === id || each.approval?.decision)) ?? { state: "decided" });
      card.details.open = true;
    } finally {
      card.element.inert = false;
    }
  };
  const card = new Card(decide).update({ ...call, approval: { approvers, expires } });
  return h("div", {}, h("p.speaker", {}, [owner, moment(asked)].filter(Boolean).join(" · ")), card.element);
}

export async function approvalsView() {
  const waiting = await api("approvals?limit=1000");
  return waiting.length ? h("div", {}, waiting.map(entry)) : h("p.empty", {}, "Nothing waits for your decision.");
}
