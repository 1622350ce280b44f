// Builds elements. Children that are strings become text nodes, so nothing from a model or a tool is ever markup.

export const $ = (id) => document.getElementById(id);

export function h(name, properties, ...children) {
  const [tag, ...classes] = name.split(".");
  const element = document.createElement(tag);
  if (classes.length) element.className = classes.join(" ");
  Object.assign(element, properties);
  element.append(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

export const pretty = (value) => (typeof value === "string" ? value : JSON.stringify(value, null, 2));
export const duration = (ms) => (ms >= 1000 ? `${(ms / 1000).toFixed(1)} s` : `${ms < 10 ? ms.toFixed(1) : Math.round(ms)} ms`);
export const moment = (time) => new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
export const money = (cost) => `$${cost.toFixed(4)}`;

export function notice(text) {
  $("notice").textContent = text ?? "";
  $("notice").hidden = !text;
}
