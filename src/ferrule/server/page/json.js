// JSON that keeps each number as it was written, and shows each character that cannot be seen.

export const KEEPS_NUMBERS = "rawJSON" in JSON;

const UNSEEN = /(?![ \n])[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}\u2800\ufffc\u{1d159}]/gu;

// A number that JavaScript would round or spell differently.
class Written extends Number {
  #source;

  constructor(source) {
    super(source);
    this.#source = source;
  }

  toJSON() {
    return JSON.rawJSON(this.#source);
  }
}

export function parse(text) {
  const keep = (_, value, context) => (typeof value === "number" && context.source !== String(value) ? new Written(context.source) : value);
  return JSON.parse(text, KEEPS_NUMBERS ? keep : undefined);
}

// For what a person typed, which a tool will get.
export function parseExactly(text) {
  if (!KEEPS_NUMBERS && /[\d.]{16}/.test(text)) throw new Error("This browser would round so long a number. Use a newer one.");
  return parse(text);
}

// Still JSON, and of the same value.
export function visible(value, indent) {
  const escaped = (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return JSON.stringify(value, null, indent).replace(UNSEEN, (found) => found.split("").map(escaped).join(""));
}
