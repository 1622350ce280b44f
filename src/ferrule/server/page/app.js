// The frame of the page: which view shows, the list of chats, and the composer.

import { analyticsView } from "./analytics.js";
import { api } from "./api.js";
import { approvalsView } from "./approvals.js";
import { Chat } from "./chat.js";
import { $, h, notice } from "./dom.js";
import { toolsView } from "./tools.js";

const VIEWS = { approvals: ["Approvals", approvalsView], tools: ["Tools", toolsView], analytics: ["Analytics", analyticsView] };
const NEAR_THE_END = 80;

let chat = null;
let leaving = new AbortController();
let atTheEnd = true;
let scrolledTo = 0;

async function listChats() {
  const remove = async (id) => {
    if (!confirm("Delete this chat and its audits?")) return;
    await api(`chats/${encodeURIComponent(id)}`, { method: "DELETE" });
    if (location.hash === `#chat/${encodeURIComponent(id)}`) location.hash = "";
    else listChats();
  };
  const entries = (await api("chats")).map(({ id, title }) =>
    h("div", {}, h("a", { href: `#chat/${encodeURIComponent(id)}` }, title || "Untitled"), h("button.quiet", { ariaLabel: `Delete ${title}`, onclick: () => remove(id) }, "×")),
  );
  $("chats").replaceChildren(...entries);
  for (const link of $("side").querySelectorAll("a")) link.ariaCurrent = link.hash === location.hash ? "page" : null;
}

function show(title, element) {
  $("title").textContent = title;
  $("view").replaceChildren(element);
}

function enter(id) {
  leaving.abort();
  leaving = new AbortController();
  chat = id ? new Chat(id, leaving.signal) : null;
  [$("usage").textContent, $("send").hidden, $("stop").hidden, atTheEnd] = ["", false, true, true];
  notice(null);
  openMenu(false);
  listChats();
  if (chat) show("", chat.transcript.element);
}

async function route() {
  const [view, id] = location.hash.slice(1).split("/");
  enter(view === "chat" && decodeURIComponent(id));
  const { signal } = leaving;
  $("composer").hidden = Object.hasOwn(VIEWS, view);
  if ($("composer").hidden) {
    const element = await VIEWS[view][1]();
    return signal.aborted || show(VIEWS[view][0], element);
  }
  $("prompt").focus();
  if (chat) return chat.follow();
  show("New chat", h("div.empty", {}, h("h2", {}, "What can I do for you?"), h("p", {}, "Every tool call shows here as it happens, with its arguments and result.")));
}

async function submit(event) {
  event.preventDefault();
  const content = $("prompt").value;
  if (!content.trim() || chat?.following) return;
  $("prompt").value = "";
  let taken = false;
  try {
    if (!chat) {
      const { id } = await api("chats", { body: { title: content, agent: $("agent").value } });
      history.pushState(null, "", `#chat/${id}`);
      enter(id);
    }
    atTheEnd = true;
    taken = await chat.ask(content);
  } finally {
    if (!taken) $("prompt").value ||= content;
  }
}

function openMenu(open) {
  document.body.classList.toggle("menu-open", open);
  $("menu").ariaExpanded = open;
}

$("composer").onsubmit = submit;
$("stop").onclick = () => chat.stop();
$("menu").onclick = () => openMenu(!document.body.classList.contains("menu-open"));
$("side").addEventListener("click", (event) => event.target.closest("a") && openMenu(false));
$("agent").onchange = () => location.hash === "#tools" && route();
$("prompt").addEventListener("keydown", (event) => event.key === "Enter" && !event.shiftKey && !event.isComposing && submit(event));
$("theme").onclick = () => {
  const dark = localStorage.theme ? localStorage.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  document.documentElement.style.colorScheme = localStorage.theme = dark ? "light" : "dark";
};
$("scroller").onscroll = ({ target: { scrollTop, scrollHeight, clientHeight } }) => {
  atTheEnd = scrollHeight - scrollTop - clientHeight < NEAR_THE_END || (atTheEnd && scrollTop >= scrolledTo);
  scrolledTo = scrollTop;
};
$("view").addEventListener("click", (event) => (atTheEnd &&= !event.target.closest("summary"))); // Opening a card must not scroll it away.
new ResizeObserver(() => chat && atTheEnd && $("scroller").scrollTo(0, $("scroller").scrollHeight)).observe($("view"));
addEventListener("keydown", (event) => event.key === "Escape" && (chat?.running ? chat.stop() : openMenu(false)));
addEventListener("hashchange", route);
addEventListener("unhandledrejection", ({ reason }) => notice(reason.message));

document.documentElement.style.colorScheme = localStorage.theme ?? "";
const agents = await api("agents");
$("agent").append(...agents.map(({ name, model }) => h("option", { value: name }, agents.length > 1 ? `${name} · ${model}` : model)));
route();
