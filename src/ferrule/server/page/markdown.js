// The Markdown that models write, as elements. HTML stays text, and an image is only ever a link.

import { h } from "./dom.js";

const INLINE =
  /`([^`\n]+)`|\*\*(\S.{0,999}?)\*\*|(?<![\w*])[*_]([^\s*_][^*_\n]{0,999})(?<!\s)[*_](?![\w*])|~~(.{1,999}?)~~|!?\[([^\]\n]{0,999})\]\((https?:\/\/[^\s)]{1,2000})\)/g;
const ITEM = /^(\s*)([-*+]|\d{1,9}[.)])\s+(.*)/;
const FENCE = /^\s*(`{3,}|~{3,})/;
const STARTS_BLOCK = /^(#{1,6}\s|>|\s*(```|~~~|([-*+]|\d+[.)])\s))/;
const DEEPEST = 8;

function inline(text, depth = 0) {
  const nodes = [];
  let at = 0;
  for (const found of depth < DEEPEST ? text.matchAll(INLINE) : []) {
    const [whole, code, strong, emphasis, struck, label, href] = found;
    nodes.push(text.slice(at, found.index));
    at = found.index + whole.length;
    if (code) nodes.push(h("code", {}, code));
    else if (href) nodes.push(h("a", { href, title: href, target: "_blank", rel: "noopener noreferrer" }, label || href));
    else nodes.push(h(strong ? "strong" : emphasis ? "em" : "s", {}, inline(strong ?? emphasis ?? struck, depth + 1)));
  }
  return [...nodes, text.slice(at)];
}

function table([head, , ...rows]) {
  const row = (line, tag) => h("tr", {}, line.trim().replace(/^\||\|$/g, "").split("|").map((cell) => h(tag, {}, inline(cell.trim()))));
  return h("div.wide", {}, h("table", {}, row(head, "th"), rows.map((line) => row(line, "td"))));
}

function list(lines, depth) {
  const [, indent, marker] = lines[0].match(ITEM);
  const items = [];
  for (const line of lines) {
    const item = line.match(ITEM);
    if (item && item[1].length <= indent.length) items.push([item[3]]);
    else items.at(-1).push(line);
  }
  const start = Number.parseInt(marker, 10);
  return h(Number.isNaN(start) ? "ul" : "ol", Number.isNaN(start) ? {} : { start }, items.map((item) => h("li", {}, markdown(item.join("\n"), depth + 1))));
}

export function markdown(text, depth = 0) {
  if (depth > DEEPEST) return [text];
  const lines = text.split(/\r?\n/);
  const blocks = [];
  let at = 0;
  const take = (belongs) => {
    const from = at++;
    while (at < lines.length && belongs(lines[at])) at++;
    return lines.slice(from, at);
  };
  while (at < lines.length) {
    const line = lines[at];
    const [, fence] = line.match(FENCE) ?? [];
    const [, level, heading] = line.match(/^(#{1,6})\s+(.*)/) ?? [];
    if (fence) {
      blocks.push(h("pre", { tabIndex: 0 }, take((next) => !next.trim().startsWith(fence)).slice(1).join("\n")));
      at++;
    } else if (level || !line.trim() || /^(-{3,}|\*{3,})\s*$/.test(line)) {
      blocks.push(level ? h(`h${Math.min(level.length + 2, 6)}`, {}, inline(heading)) : line.trim() && h("hr"));
      at++;
    } else if (line.startsWith(">")) {
      const quoted = take((next) => next.startsWith(">")).map((each) => each.replace(/^> ?/, ""));
      blocks.push(h("blockquote", {}, markdown(quoted.join("\n"), depth + 1)));
    } else if (ITEM.test(line)) {
      blocks.push(list(take((next) => ITEM.test(next) || /^\s+\S/.test(next)), depth));
    } else if (line.includes("|") && /^[\s|:]*-[\s|:-]*$/.test(lines[at + 1] ?? "")) {
      blocks.push(table(take((next) => next.includes("|") || /^[\s:-]+$/.test(next))));
    } else {
      blocks.push(h("p", {}, inline(take((next) => next.trim() && !STARTS_BLOCK.test(next)).join("\n"))));
    }
  }
  return blocks.filter(Boolean);
}
