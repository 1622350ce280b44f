// A result as its tool wants it shown. Only raster pictures are drawn, and all else stays text.

import { h, pretty } from "./dom.js";

const PICTURE = /^data:image\/(png|jpeg|gif|webp);base64,/;

export function shownResult({ name, display, result, images }) {
  const sources = [];
  const lift = (_, part) => (typeof part?.$image === "string" && Object.keys(part).length === 1 ? `[image ${sources.push(part.$image)}]` : part);
  const shown = display ?? result;
  const text = display && typeof display === "object" ? JSON.stringify(display, lift, 2) : pretty(shown);
  const pictures = [...new Set([...sources, ...(images ?? [])])].filter((src) => PICTURE.test(src));
  const isOnlyAPicture = text === '"[image 1]"' && pictures.includes(sources[0]);
  return [!isOnlyAPicture && h("pre", {}, text), pictures.map((src) => h("img", { src, alt: `From ${name}` }))];
}
